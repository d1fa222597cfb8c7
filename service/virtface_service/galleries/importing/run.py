"""Enrols a plan on every core. A photo that cannot be used is listed, and the rest go on.

Each write is one transaction, and a photo is known again by its digest. So a run that was cut short can be repeated.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeVar

from virtface_models.errors import (
    InvalidRequest,
    ModelMismatch,
    NotFound,
    NotLive,
    PoorQuality,
    Unavailable,
    VirtfaceError,
)
from virtface_models.labelled.bulk import each_result
from virtface_models.terminal import Progress
from virtface_service.galleries.enrolment.enroller import PreparedFaces, Terms
from virtface_service.galleries.galleries import Galleries
from virtface_service.galleries.importing.plan import Plan
from virtface_service.galleries.importing.sources import File, Skipped
from virtface_service.galleries.importing.trial import Reading, Trial, digest_of

T = TypeVar("T")

_PHOTOS_PER_WRITE = 32
_NOT_THE_PHOTOS_FAULT = (Unavailable, ModelMismatch, NotFound)


@dataclass
class Report:
    enrolled: int = 0
    already_there: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def skip(self, person: str, photo: File, error: VirtfaceError) -> None:
        self.skipped.append(Skipped(photo.label, error.code, error.detail.removeprefix(f"{photo.label}: "), person))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Foreseen:
    """Someone whom an import would make, or add `photos` to."""

    person: str
    new: bool
    photos: int
    name: str | None
    metadata: dict[str, str]


def enroll_plan(
    galleries: Galleries,
    gallery: str,
    plan: Plan,
    reading: Reading = Reading(),  # noqa: B008 (frozen)
    *,
    unique: bool | None = None,
    replace: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Creates the gallery if it is absent. Photos that are enrolled already are not embedded again."""
    galleries.put(gallery, {})
    report = Report(skipped=list(plan.skipped))
    incomplete = {skipped.person for skipped in plan.skipped}

    def prepare(person: str, photo: File) -> PreparedFaces:
        return galleries.enroller.prepare(gallery, person, [photo.read()], **vars(reading), label=photo.label)

    def prepare_again(person: str, photos: Iterable[File]) -> PreparedFaces:
        return PreparedFaces.joined([prepare(person, photo) for photo in photos])

    for person, usable in _usable(plan, prepare, report, progress):
        terms = Terms(plan.people[person].details, unique=unique, replace=replace)
        while batch := dict(islice(usable, None if replace else _PHOTOS_PER_WRITE)):
            try:
                if replace and (person in incomplete or len(batch) < len(plan.people[person].photos)):
                    raise InvalidRequest("Another of their photos was skipped, and --replace takes all or none.")
                ready = partial(PreparedFaces.joined, list(batch.values()))
                enrolment = galleries.enroller.enroll(partial(prepare_again, person, batch), ready, terms=terms)
            except _NOT_THE_PHOTOS_FAULT:
                raise
            except VirtfaceError as error:
                for photo in batch:
                    report.skip(person, photo, error)
                continue
            created = len({stored.id for stored in enrolment.faces if stored.created})
            report.enrolled += created
            report.already_there += len(batch) - created
            report.warnings.extend(enrolment.warnings)
    return report


def foresee(
    trial: Trial, plan: Plan, reading: Reading, progress: Progress | None = None
) -> tuple[Report, list[Foreseen]]:
    """What `enroll_plan` would do, but for refusals that depend on who else is enrolled by then."""
    report, people = Report(skipped=list(plan.skipped)), []
    stored = {person: trial.stored(person) for person in plan.people}

    def examine(person: str, file: File) -> str:
        digest = digest_of(photo := file.read())
        if digest not in (stored[person] or ()):
            face = trial.face(photo, liveness=reading.liveness)
            if face.not_live:
                raise NotLive(face.not_live.detail)
            if not face.quality.usable and not reading.force:
                raise PoorQuality(" ".join(face.quality.warnings))
        return digest

    for person, usable in _usable(plan, examine, report, progress):
        digests, details = [digest for _, digest in usable], plan.people[person].details
        new = len(set(digests).difference(stored[person] or ()))
        report.enrolled += new
        report.already_there += len(digests) - new
        people.append(Foreseen(person, stored[person] is None, new, details.get("name"), details.get("metadata", {})))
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
