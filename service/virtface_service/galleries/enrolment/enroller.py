"""Enrols faces in two steps: embed the photos, holding no lock; then store them all in one transaction."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sqlalchemy import Connection

from virtface_models.embedding import Embedding
from virtface_models.engine import field_of
from virtface_models.errors import Forbidden, InvalidRequest, NotLive, PoorQuality, naming
from virtface_models.faces import Face, PerhapsFace
from virtface_models.imaging.crops import encode_crop
from virtface_models.options import PhotoOptions
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.assess import ASSESSMENT
from virtface_service.answers import EnrolledFace, Enrolment
from virtface_service.audit import audit
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.finding import GalleryChanged, current_person, retried, still_same
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.enrolment.lookalikes import Lookalikes, NewFace
from virtface_service.galleries.people import one_person
from virtface_service.galleries.people.writing import claim_id, erase_faces, faces_of, rewrite_person, same_metadata
from virtface_service.jobs import check_wanted
from virtface_service.store import change_log, face_rows, pack_rows, person_rows
from virtface_service.store.face_rows import FaceRow
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow
from virtface_service.store.schema import now


@dataclass(frozen=True)
class Terms:
    """How faces are to be stored. `unique` overrules the gallery's, and `replace` erases the person's other faces.

    `details` may hold `name`, `expires_at` and `metadata`, whose keys are set beside any that the person has.
    `force` accepts a poor face and another person's, but never a `not_live` one.
    """

    details: Mapping[str, Any] = field(default_factory=dict)
    unique: bool | None = None
    replace: bool = False
    force: bool = False
    admin: bool = True
    no_liveness: bool = False

    def __post_init__(self) -> None:
        given = {name: value for name, value in self.details.items() if value is not None}
        object.__setattr__(self, "details", validation.person_changes(given))

    def check(self, face: Face, *, known: bool = False) -> None:
        """Refuses a face that is not to be stored. One that is `known` is stored already, and may stay poor."""
        if face.not_live:
            raise NotLive(face.not_live.detail)
        if not (known or face.quality.usable or self.force):
            raise PoorQuality(
                f"The face is too poor to match reliably. {' '.join(face.quality.warnings)} "
                "Use a better photo, or set `force` to enrol it anyway."
            )

    def needs_unique(self, gallery: GalleryRow) -> bool:
        if gallery.unique and self.unique is False and not self.admin:
            raise Forbidden("Only an `admin` key may enrol past a gallery's `unique`. Leave it out.", field="unique")
        return gallery.unique if self.unique is None else self.unique

    def needs_liveness(self, gallery: GalleryRow) -> bool:
        """Under `unique`, an enrolled print would lock the real person out."""
        signs_up = gallery.unique and gallery.require_liveness
        if signs_up and self.no_liveness and not self.admin:
            raise Forbidden("Only an `admin` key may enrol here without liveness. Leave it out.", field="liveness")
        return signs_up and not self.no_liveness

    def applied_to(self, person: PersonRow) -> PersonRow:
        metadata = validation.metadata(person.metadata | self.details.get("metadata", {}))
        return replace(person, **{**self.details, "metadata": metadata})


@dataclass(frozen=True)
class PreparedFaces:
    """`digests` has one entry for each source. The person had those in `stored`, and `new` holds those embedded."""

    gallery: GalleryRow
    person: str
    digests: list[str]
    stored: dict[str, FaceRow]
    new: dict[str, NewFace]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Several photos of one person, as they stood when the earliest was read."""
        if len({(part.gallery.id, part.gallery.model) for part in parts}) > 1:
            raise GalleryChanged
        return replace(
            min(parts, key=lambda part: part.gallery.revision),
            digests=[digest for part in parts for digest in part.digests],
            stored={digest: face for part in parts for digest, face in part.stored.items()},
            new={digest: face for part in parts for digest, face in part.new.items()},
        )


class Enroller(UseCase):
    @retried
    def enroll(
        self,
        name: str,
        person: str,
        sources: Sequence[bytes | Embedding],
        options: PhotoOptions = PhotoOptions(),
        terms: Terms = Terms(),
        labels: Sequence[str] = (),
    ) -> Enrolment:
        """Store one face from each source, or none at all."""
        return self.store(self.prepare(name, person, sources, options, terms, labels), terms)

    def prepare(
        self,
        name: str,
        person: str,
        sources: Sequence[bytes | Embedding],
        options: PhotoOptions,
        terms: Terms,
        labels: Sequence[str] = (),
    ) -> PreparedFaces:
        """`labels` name the sources in errors and warnings, in place of their fields and positions."""
        person = validation.person_id(person)
        gallery = self.find(name)
        if not sources:
            raise InvalidRequest("There is nothing to enrol. Send an `image` or an `embedding`.")
        engine = self._packs.engine(self._packs.of(gallery))
        options = replace(options, liveness=True) if terms.needs_liveness(gallery) else options
        labels = labels or [field_of(source) + f" {n}" * (len(sources) > 1) for n, source in enumerate(sources, 1)]
        digests = []
        for called, source in zip(labels, sources, strict=True):
            with naming(field_of(source), called):
                digests.append(digest_of(source, engine.pack))
        with self._database.reading() as connection:
            row = current_person(connection, gallery, person)
            stored = face_rows.with_digests(connection, gallery.id, row.number, digests) if row else {}
        new = {}
        for called, source, digest in zip(labels, sources, digests, strict=True):
            known = stored.get(digest)
            chosen_again = known and options.face not in (None, "dominant") and known.found.get("faces_seen", 1) > 1
            if digest not in new and (not known or chosen_again or options.liveness):
                with naming(field_of(source), called):
                    template = engine.template(source, replace(options, strict=not known))
                    if face := template.face:
                        terms.check(face, known=bool(known))
                        if known:
                            _require_same_face(known, face)
                png = encode_crop(face.crop) if face and gallery.store_crops else None
                new[digest] = NewFace(template.vector, face, label=called, png=png)
        return PreparedFaces(gallery, person, digests, stored, new)

    def store(self, prepared: PreparedFaces, terms: Terms) -> Enrolment:
        """Raises `GalleryChanged` where the faces must be prepared anew."""
        # Before the write, so that no failure can follow a stored enrolment, and so that the lock is held briefly.
        fresh = [face for digest, face in prepared.new.items() if digest not in prepared.stored]
        pack = self._packs.of(prepared.gallery)
        with self._database.reading() as connection:
            before = still_same(connection, prepared.gallery)
            person = current_person(connection, before, prepared.person)
        lookalikes = Lookalikes(self._indexes, pack, before, prepared.person, fresh)
        doubts = list(lookalikes.doubts(person))
        with self._database.writing() as connection:
            gallery = still_same(connection, prepared.gallery, lock=True)
            if terms.needs_liveness(gallery) and not all(map(_liveness, fresh)):
                raise GalleryChanged
            if terms.needs_unique(gallery):
                lookalikes.require_none(connection, gallery)
            person, expired = claim_id(connection, gallery, prepared.person)
            stored = face_rows.with_digests(connection, gallery.id, person.number, prepared.digests) if person else {}
            if prepared.stored.keys() - stored.keys():
                raise GalleryChanged  # A face that was there, and so was not checked as a new one, has been deleted.
            new = {digest: face for digest, face in prepared.new.items() if digest not in stored}
            if new and not (terms.force and terms.admin):
                # Faces that are to be replaced count too, or `replace` would hand the id to a stranger.
                own = face_rows.newest(connection, gallery, person.number) if person else []
                unlike = one_person.outsiders(pack, own, list(new.values()), unique=gallery.unique)
                by_digest = {list(new)[place]: score for place, score in unlike.items()}
                odd = {place: by_digest[digest] for place, digest in enumerate(prepared.digests) if digest in by_digest}
                labels = [new[digest].label if digest in new else "" for digest in prepared.digests]
                one_person.refuse(gallery, odd, labels, force=terms.force, admin=terms.admin)
            if not gallery.last_number:
                pack_rows.settle(connection, gallery.pack)
            earlier = faces_of(connection, gallery, person) if person and terms.replace else []
            replaced = [face for face in earlier if face not in stored.values()]
            gallery = erase_faces(connection, gallery, replaced) if replaced else expired.gallery
            written, added = _write(connection, gallery, person, prepared.person, terms, new)
            check_wanted()
        expired.audit()
        created = [row.id for row in added.values()]
        if replaced:
            audit("face_deleted", gallery, person_number=written.number, face_ids=[face.id for face in replaced])
        if created:
            audit("faces_enrolled", gallery, person_number=written.number, face_ids=created)
        if person and _differ(terms.applied_to(person), person):
            audit("person_changed", gallery, person_number=written.number)
        if replaced or expired.faces:
            self._database.flush_erasures()
        faces = tuple(
            EnrolledFace(**row.shown() | _liveness(prepared.new.get(row.digest)), created=row.id in created)
            for row in map((stored | added).__getitem__, prepared.digests)
        )
        warnings = tuple(f"{label}: {flag.detail}" for label, flag in doubts)
        return Enrolment(
            person=prepared.person, faces=faces, warnings=warnings, flags=tuple(flag for _, flag in doubts)
        )


def _write(
    connection: Connection,
    gallery: GalleryRow,
    old: PersonRow | None,
    person_id: str,
    terms: Terms,
    new: Mapping[str, NewFace],
) -> tuple[PersonRow, dict[str, FaceRow]]:
    """Stores the person, who was `old`, and their new faces. Gives their rows, the faces' by digest."""
    number, people = gallery.last_number, gallery.people
    if old is None:
        number, people = number + 1, people + 1
        person = terms.applied_to(PersonRow(number, person_id))
        person_rows.add(connection, gallery.id, [person])
    else:
        person = terms.applied_to(replace(old, enrolled_at=now()) if new else old)
        if _differ(person, old):
            gallery = rewrite_person(connection, gallery, old, person)
    added = []
    for digest, face in new.items():
        number += 1
        png = face.png if gallery.store_crops else None
        row = FaceRow(number, person.number, digest, _found(face.face), has_crop=png is not None)
        added.append((row, face.vector, png))
    if added:
        face_rows.add(connection, gallery, added)
        counts = {"last_number": number, "people": people, "faces": gallery.faces + len(added)}
        change_log.append(connection, gallery, [row.number for row, _, _ in added], **counts)
    return person, {row.digest: row for row, _, _ in added}


def _found(face: Face | None) -> dict[str, Any]:
    """What is stored of a face, beside its vector and its crop. Nothing, where an embedding stood in for the photo."""
    if face is None:
        return {}
    measures = {"defects": face.defects.to_bytes().hex(), "assessment": ASSESSMENT}
    return face.model_dump(mode="json", include=set(PerhapsFace.model_fields)) | measures


def _differ(a: PersonRow, b: PersonRow) -> bool:
    return a != b or not same_metadata(a, b)


def _liveness(new: NewFace | None) -> dict[str, Any]:
    """A photo that was enrolled unchecked may have been checked now."""
    verdict = new.face.liveness if new and new.face else None
    return {} if verdict is None else {"liveness": verdict}


def digest_of(source: bytes | Embedding, pack: Pack) -> str:
    if isinstance(source, Embedding):
        source = source.model.encode(errors="replace") + source.unit_vector(pack.id, pack.dimension).tobytes()
    return hashlib.sha256(source).hexdigest()


def _require_same_face(stored: FaceRow, meant: Face) -> None:
    """A photo sent again to correct the choice of face must not pass for a retry."""
    box = stored.found["box"]
    if math.dist((meant.box.x, meant.box.y), (box["x"], box["y"])) > box["width"] / 4:
        raise InvalidRequest(
            f"Another face of this photo is enrolled for this person already. Delete the face {stored.id} first."
        )
