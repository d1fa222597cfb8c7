"""Answers a review: scans the gallery if it has changed, and names the findings, or those that were dismissed."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

from virtface_models.errors import InvalidRequest, NotFound, Overloaded
from virtface_models.terminal import Progress
from virtface_service.answers import Duplicate, FindingCounts, Mislabelled, PoorFace, Review, ReviewedFace
from virtface_service.audit import audit
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.finding import retried, still_same
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.review.scan import Scan, scan
from virtface_service.jobs import check_wanted
from virtface_service.store import dismissal_rows, face_rows, person_rows
from virtface_service.store.database import Database
from virtface_service.store.dismissal_rows import FaceKind, Finding
from virtface_service.store.gallery_rows import GalleryRow

_MOST_AT_ONCE = 4
"""One scans while the others wait, each on a thread that enrolments could use."""
_SCANS_KEPT = 4
_ID = re.compile(r"duplicate-[0-9a-f]{12}-(\d{1,18})-(\d{1,18})|(mislabelled|poor)-[0-9a-f]{12}-(\d{1,18})")


@dataclass
class Reviewer(UseCase):
    def __post_init__(self) -> None:
        self._places = threading.Semaphore(_MOST_AT_ONCE)
        self._scanning = threading.Lock()
        self._scans: dict[tuple[object, ...], Scan] = {}

    @retried
    def review(
        self, name: str, *, limit: int = 100, dismissed: bool = False, progress: Progress | None = None
    ) -> Review:
        """`limit` holds for each of the three lists. With `dismissed` they hold what is otherwise left out."""
        limit = validation.count(limit, "limit", validation.LONGEST_PAGE)
        gallery = self.find(name)
        key = (gallery.id, gallery.stamp, gallery.pack, gallery.fmr, gallery.retention_days)
        if (found := self._scans.get(key)) is None:
            with self._turn():
                found = self._scans.get(key) or scan(self._database, gallery, self._packs.of(gallery), progress)
                others = [(old, kept) for old, kept in self._scans.items() if old[0] != gallery.id]
                self._scans = dict([*others, (key, found)][-_SCANS_KEPT:])
        return _answer(self._database, gallery, found, limit, dismissed)

    def dismiss(self, gallery: str, identifier: str, *, undo: bool = False) -> None:
        """Repeating it changes nothing."""
        if not (parts := _ID.fullmatch(identifier)):
            raise InvalidRequest("That is no finding's id. Send the `id` as the review gave it.", field="id")
        one, another, kind, face = parts.groups()
        finding = Finding(cast(FaceKind, kind), int(face)) if kind else Finding.duplicate(int(one), int(another))
        with self._locked(gallery) as (connection, row):
            both_people = person_rows.count(connection, row.id, [finding.number, finding.other]) == 2
            held = face_rows.owners(connection, row, [finding.number]) if kind else both_people
            if finding_id(row, finding) != identifier or not held:
                raise NotFound("The finding is about a face or a person that the gallery lacks. Review it again.")
            (dismissal_rows.withdraw if undo else dismissal_rows.add)(connection, row.id, [finding])
        audit("finding_restored" if undo else "finding_dismissed", row, finding=identifier)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A scan holds a copy of the gallery's embeddings, so there is one at a time."""
        if not self._places.acquire(blocking=False):
            raise Overloaded("Several reviews are waiting already. Nothing was done; try again shortly.")
        with ExitStack() as held:
            held.callback(self._places.release)
            while not self._scanning.acquire(timeout=0.1):
                check_wanted()
            held.callback(self._scanning.release)
            yield


def _answer(database: Database, gallery: GalleryRow, found: Scan, limit: int, of_dismissed: bool) -> Review:
    """Names come from the database as it is now, so nobody who was erased or merged during the scan is shown."""
    numbers, people = found.numbers.tolist(), found.people.tolist()
    with database.reading() as connection:
        dismissed = dismissal_rows.of_gallery(connection, gallery.id)
    pairs = {Finding.duplicate(people[pair.a], people[pair.b]): pair for pair in found.suspects.duplicates}
    strays = {Finding("mislabelled", numbers[stray.own.a]): stray for stray in found.suspects.strays}
    poor = {Finding("poor", numbers[row]): row for row in found.poor}
    wanted = [[each for each in kind if (each in dismissed) == of_dismissed] for kind in (pairs, strays, poor)]
    listed_pairs, listed_strays, listed_poor = (findings[:limit] for findings in wanted)

    shown = [pairs[finding] for finding in listed_pairs]
    shown += [pair for finding in listed_strays for pair in strays[finding] if pair]
    rows = {row for pair in shown for row in (pair.a, pair.b)} | {poor[finding] for finding in listed_poor}
    with database.reading() as connection:
        now = still_same(connection, gallery)
        owners = face_rows.owners(connection, now, [numbers[row] for row in rows])
    faces = {
        row: ReviewedFace(person=owner.person, name=owner.name, face_id=owner.face_id, has_crop=owner.has_crop)
        for row in rows
        if (owner := owners.get(numbers[row])) and not owner.expired and owner.person_number == people[row]
    }
    id_of = partial(finding_id, gallery)

    def mislabelled(finding: Finding) -> Mislabelled:
        own, other = (pair if pair and pair.b in faces else None for pair in strays[finding])
        return Mislabelled(
            id=id_of(finding),
            face=faces[strays[finding].own.a],
            own=faces[own.b] if own else None,
            own_similarity=own.similarity if own else None,
            resembles=faces[other.b] if other else None,
            similarity=other.similarity if other else None,
        )

    def poor_face(finding: Finding) -> PoorFace:
        flags = json.loads(owners[finding.number].found)["quality"].get("flags", ())
        return PoorFace(id=id_of(finding), face=faces[poor[finding]], flags=flags)

    matches, measured = found.measured
    expected = found.decision.false_match_rate
    # Where not even one false match was to be expected, finding none says nothing.
    telling = matches or measured * (expected or 0) >= 1
    return Review(
        duplicates=tuple(
            Duplicate(id=id_of(finding), a=faces[pair.a], b=faces[pair.b], similarity=pair.similarity)
            for finding in listed_pairs
            if (pair := pairs[finding]).a in faces and pair.b in faces
        ),
        mislabelled=tuple(mislabelled(finding) for finding in listed_strays if strays[finding].own.a in faces),
        poor=tuple(poor_face(finding) for finding in listed_poor if poor[finding] in faces),
        totals=FindingCounts(duplicates=len(wanted[0]), mislabelled=len(wanted[1]), poor=len(wanted[2])),
        dismissed=len(dismissed.intersection([*pairs, *strays, *poor])),
        people=now.people,
        faces=now.faces,
        threshold=found.decision.threshold,
        false_match_rate=matches / measured if telling else None,
        expected_false_match_rate=expected,
        false_matches=matches,
        pairs=measured,
    )


def finding_id(gallery: GalleryRow, finding: Finding) -> str:
    """It holds the gallery's own id, because the numbers mean other people in any other, even a restored one."""
    return f"{finding.kind}-{gallery.id:012x}-{finding.number}" + (f"-{finding.other}" if finding.other else "")
