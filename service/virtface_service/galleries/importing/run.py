"""Enrols a plan on every core. A photo that cannot be used is listed, and the rest go on.

Each write is one transaction, and a photo is known again by its digest. So a run that was cut short can be repeated.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import TypeVar

from virtface_models.errors import DifferentPerson, InvalidRequest, ModelMismatch, NotFound, Unavailable, VirtfaceError
from virtface_models.faces import Template
from virtface_models.labelled.bulk import each_result
from virtface_models.options import PhotoOptions
from virtface_models.terminal import Progress
from virtface_service.answers import Enrolment, Skipped
from virtface_service.galleries.base.finding import GalleryChanged
from virtface_service.galleries.enrolment.enroller import Enroller, PreparedFaces, Terms, digest_of
from virtface_service.galleries.importing.plan import Plan
from virtface_service.galleries.importing.sources import File
from virtface_service.galleries.importing.trial import Trial

T = TypeVar("T")

_PHOTOS_PER_WRITE = 32
_NOT_THE_PHOTOS_FAULT = (Unavailable, ModelMismatch, NotFound)
_STRANGER = DifferentPerson(
    "It is clearly not of the same person as their other photos. Check whose it is, or give --force if it is theirs."
)


@dataclass
class Report:
    enrolled: int = 0
    already_there: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def skip(self, person: str, photo: File, error: VirtfaceError) -> None:
        self.skipped.append(Skipped(photo.label, error.code, error.detail.removeprefix(f"{photo.label}: "), person))


@dataclass(frozen=True)
class Foreseen:
    """Someone whom an import would make, or add `photos` to."""

    person: str
    new: bool
    photos: int
    name: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    expires_at: str | None = None


def enroll_plan(
    enroller: Enroller, gallery: str, plan: Plan, options: PhotoOptions, terms: Terms, progress: Progress | None = None
) -> Report:
    """Photos that are enrolled already are not embedded again."""
    report = Report(skipped=list(plan.skipped))
    incomplete = {skipped.person for skipped in plan.skipped}

    def prepare(person: str, photo: File) -> PreparedFaces:
        return enroller.prepare(gallery, person, [photo.read()], options, terms, [photo.label])

    def store(person: str, batch: dict[File, PreparedFaces]) -> Enrolment:
        theirs = replace(terms, details=plan.people[person].details)
        try:
            return enroller.store(PreparedFaces.joined(list(batch.values())), theirs)
        except GalleryChanged:
            photos, labels = [photo.read() for photo in batch], [photo.label for photo in batch]
            return enroller.enroll(gallery, person, photos, options, theirs, labels)

    for person, usable in _usable(plan, prepare, report, progress):
        batch: dict[File, PreparedFaces] = {}
        while batch := batch or dict(islice(usable, None if terms.replace else _PHOTOS_PER_WRITE)):
            try:
                if terms.replace and (person in incomplete or len(batch) < len(plan.people[person].photos)):
                    raise InvalidRequest("Another of their photos was skipped, and --replace takes all or none.")
                enrolment = store(person, batch)
            except _NOT_THE_PHOTOS_FAULT:
                raise
            except VirtfaceError as error:
                odd = error.outsiders if isinstance(error, DifferentPerson) else None
                for place, photo in enumerate(list(batch)):
                    if not odd or place in odd:  # The others are then tried again.
                        report.skip(person, photo, _STRANGER if odd else error)
                        del batch[photo]
                continue
            created = len({stored.id for stored in enrolment.faces if stored.created})
            report.enrolled += created
            report.already_there += len(batch) - created
            report.warnings.extend(enrolment.warnings)
            batch = {}
    return report


def foresee(trial: Trial, plan: Plan, terms: Terms, progress: Progress | None = None) -> tuple[Report, list[Foreseen]]:
    """What `enroll_plan` would do, but for refusals that depend on who else is enrolled by then."""
    report, people = Report(skipped=list(plan.skipped)), []
    stored = {person: trial.stored(person) for person in plan.people}

    def examine(person: str, file: File) -> tuple[str, Template | None]:
        digest = digest_of(photo := file.read(), trial.engine.pack)
        if digest in (stored[person] or ()):
            return digest, None
        terms.check(face := trial.face(photo))
        return digest, Template.of(face)

    for person, usable in _usable(plan, examine, report, progress):
        photos, details = dict(usable), plan.people[person].details
        new = {digest: face for digest, face in photos.values() if face}
        odd = set() if terms.force else {list(new)[place] for place in trial.outsiders(person, list(new.values()))}
        for file in [file for file, (digest, _) in photos.items() if digest in odd]:
            report.skip(person, file, _STRANGER)
            del photos[file]
        added = len(new) - len(odd)
        report.enrolled += added
        report.already_there += len(photos) - added
        if photos:
            people.append(Foreseen(person, stored[person] is None, added, **details))
    return report, people


def _usable(
    plan: Plan, work: Callable[[str, File], T], report: Report, progress: Progress | None
) -> Iterator[tuple[str, Iterator[tuple[File, T]]]]:
    """Each person, with their photos on which `work` succeeds. The others go into the report."""

    def results() -> Iterator[tuple[str, File, T]]:
        photos = [(person, photo) for person, planned in plan.people.items() for photo in planned.photos]
        for (person, photo), result in each_result(lambda each: work(*each), photos, progress=progress):
            if isinstance(result, _NOT_THE_PHOTOS_FAULT):
                raise result
            if isinstance(result, VirtfaceError):
                report.skip(person, photo, result)
            else:
                yield person, photo, result

    for person, theirs in groupby(results(), key=lambda each: each[0]):
        yield person, ((photo, result) for _, photo, result in theirs)
