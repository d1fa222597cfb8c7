"""Turns tracks into visits, and decides when to ask the gallery about each."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from virtface_models.faces import Face, Template
from virtface_models.tracking.track import Track
from virtface_models.tracking.tracker import Tracker
from virtface_service.answers import IdentifiedFace

Event: TypeAlias = dict[str, Any]

AWAY_SECONDS = 4
"""Someone who is unseen for longer has left."""
_STRANGER_AFTER, _UNCLEAR_AFTER = 3, 15
"""How long an unnamed face must bring no better frames before it is reported; and a poor or not live one."""
_BETTER = 1.15


@dataclass
class _Visit:
    start: float | str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    looks: int = 0
    looked: float = 0
    merit: float = 0
    improved: float = 0
    probe: Template | None = None
    answer: IdentifiedFace | None = None


class Visits:
    """Each look at a stranger is another chance of a false match. So the nth look gets 1 / (n (n + 1)) of the wanted
    rate, and these add up to less than all of it, however long the stranger stays."""

    def __init__(
        self, tracker: Tracker, identify: Callable[[Template], IdentifiedFace], stamp: Callable[[float], float | str]
    ) -> None:
        self._tracker, self._identify, self._stamp = tracker, identify, stamp
        self._visits: dict[Track, _Visit] = {}

    def leaving(self, now: float, *, ask: bool = True) -> Iterator[Event]:
        """Without `ask`, the last answers stand."""
        for track in [track for track in self._tracker.tracks if now - track.end > AWAY_SECONDS]:
            visit = self._visits.get(track)
            if visit and ask:  # The person may have been enrolled or deleted meanwhile.
                self._look(visit, visit.probe.face if visit.probe and _is_named(visit) else track.face)
            self._tracker.drop(track)
            if visit and visit.answer:
                if not track.settled:
                    yield _event("arrived", visit)
                yield _event("left", visit) | {"end": self._stamp(track.end)}

    def arriving(self, now: float) -> Iterator[Event]:
        ripe = (track for track in self._tracker.tracks if track.is_ripe)
        self._visits = {track: self._visits.get(track) or _Visit(self._stamp(track.start)) for track in ripe}
        for track, visit in self._visits.items():
            if track.settled:
                continue
            if better := track.best[0].merit > _BETTER * visit.merit:
                visit.merit, visit.improved = track.best[0].merit, now
            if not visit.answer or better or now - track.start >= 2 * (visit.looked - track.start):
                self._look(visit, track.face)
                visit.looked = now
            unclear = track.face.quality.flags or track.face.not_live
            if _is_named(visit) or track.end - visit.improved >= (_UNCLEAR_AFTER if unclear else _STRANGER_AFTER):
                track.settled = True
                yield _event("arrived", visit)

    def _look(self, visit: _Visit, face: Face | None) -> None:
        """Asking about the same face again is no new chance."""
        assert face
        probe, looks = visit.probe, visit.looks
        if not probe or probe.face is not face:
            looks += 1
            probe = replace(Template.of(face), share=1 / (looks * (looks + 1)))
        visit.answer, visit.probe, visit.looks = self._identify(probe), probe, looks


def _is_named(visit: _Visit) -> bool:
    return bool(visit.answer and visit.answer.match)


def _event(kind: str, visit: _Visit) -> Event:
    face = visit.answer
    assert face
    flags = (*(face.quality.flags if face.quality else ()), *face.flags)
    return {
        "event": kind,
        "visit": visit.id,
        "start": visit.start,
        "match": face.match.to_json() if face.match else None,
        "similarity": face.candidates[0].similarity if face.candidates else None,
        "threshold": face.threshold,
        "flags": [{"code": flag.code, "detail": flag.detail} for flag in flags],
        "frames": face.frames,
    }
