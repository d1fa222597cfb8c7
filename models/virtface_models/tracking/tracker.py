"""Sorts the faces of consecutive frames into tracks.

A face joins a track by its embedding alone, since people cross and replace each other. Its place only says whether it
is worth embedding. The bar for joining is high, as every frame is another chance to take the wrong person. That breaks
some tracks, so the pieces are joined again by their means, which are far surer than single frames.
"""

import math
from collections.abc import Sequence

import numpy as np

from virtface_models.engine import Glimpse
from virtface_models.faces import Box, Face
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide
from virtface_models.pipeline.pair_rule import judge
from virtface_models.tracking.track import Shot, Track

_RECHECK_SECONDS = 0.5
"""How long someone who takes another's place may go unnoticed."""


class Tracker:
    """`threshold` stands in for the curve of a pack that has none."""

    def __init__(self, pack: Pack, threshold: float | None = None) -> None:
        self.tracks: list[Track] = []
        self._pack = pack
        given = None if pack.calibration else threshold
        self._strict, self._usual, self._mild = (decide(pack, fmr=fmr, threshold=given) for fmr in (1e-6, 1e-4, 1e-2))
        self._checked = -math.inf

    def sift(self, time: float, glimpses: Sequence[Glimpse]) -> list[bool]:
        """Which faces to embed. The others only keep the track at their place from ending."""
        if due := time - self._checked >= _RECHECK_SECONDS:
            self._checked = time
        wanted = []
        for box, quality, defects in glimpses:
            near = [track for track in self.tracks if _same_place(track.box, box)]
            track = max(near, key=lambda track: track.end, default=None)
            wanted.append(not defects.doubtful and (due or not track or track.would_gain(quality, defects)))
            if track and not wanted[-1]:
                track.box, track.end = box, time
        return wanted

    def add(self, time: float, faces: Sequence[Face]) -> None:
        shots = [Shot(face, time) for face in faces if not face.defects.doubtful]
        owners = self._owners([shot.face for shot in shots])
        present = [owners.get(n) or Track(shot, shot.face.box, time, time) for n, shot in enumerate(shots)]
        self.tracks += [track for track in present if not track.best]
        for track, shot in zip(present, shots, strict=True):
            track.latest, track.box, track.end, track.length = shot, shot.face.box, time, track.length + 1
            track.beside.update(other for other in present if other is not track)
            track.take([shot], self._usual.threshold)
        for track in self.tracks[1:]:
            self.rejoin(track, whole=track.is_ripe)

    def rejoin(self, piece: Track, *, whole: bool = True) -> None:
        """Makes it part of the same person's earlier track. Its likeness counts only once it is `whole` enough."""
        if piece.settled:
            return
        earlier = (track for track in self.tracks[: self.tracks.index(piece)] if track not in piece.beside)
        for track in sorted(earlier, key=lambda track: -_cosine(track.face, piece.face)):
            # A side view scores low against the same person's front, but no higher against a stranger's.
            bar = self._usual if _is_turned(track.face) == _is_turned(piece.face) else self._mild
            if (whole and self._reach(bar, track.face, piece.face)) or _is_lapse(track, piece):
                track.take(piece.best, self._usual.threshold)
                if piece.latest.time > track.latest.time:
                    track.latest, track.box, track.end = piece.latest, piece.box, piece.end
                track.length += piece.length
                track.beside |= piece.beside
                for other in piece.beside:
                    other.beside.add(track)
                self.drop(piece)
                return

    def drop(self, track: Track) -> None:
        self.tracks.remove(track)
        for other in track.beside:
            other.beside.discard(track)

    def _owners(self, faces: Sequence[Face]) -> dict[int, Track]:
        """The closest pairs first, with at most one face for a track."""
        if not faces or not self.tracks:
            return {}
        known = [(track, face) for track in self.tracks for face in (track.face, track.latest.face)]
        scores = np.array([face.embedding for face in faces]) @ np.array([face.embedding for _, face in known]).T
        owners: dict[int, Track] = {}
        for n, m in sorted(np.argwhere(scores >= self._usual.threshold).tolist(), key=lambda at: -scores[*at]):
            (track, seen), face = known[m], faces[n]
            if n in owners or track in owners.values():
                continue
            # A chain of neighbouring frames must not lead from one person to another.
            anchored = _is_turned(face) or _cosine(face, track.face) >= self._mild.threshold
            if anchored and self._reach(self._strict if track.is_ripe else self._usual, face, seen):
                owners[n] = track
        return owners

    def _reach(self, bar: Decision, a: Face, b: Face) -> bool:
        if not (a.quality.flags or b.quality.flags):  # Two clear views of one person, moments apart, score far higher.
            bar = self._strict
        cosine, vectors = _cosine(a, b), (a.embedding.vector, b.embedding.vector)
        return cosine >= bar.threshold and judge(self._pack, bar, a.defects, b.defects, vectors).admits(cosine)


def _is_lapse(track: Track, piece: Track) -> bool:
    """Frames too poor to resemble anyone, which take turns with someone's in the same place, are theirs."""
    poorer = min(track, piece, key=lambda each: each.best[0].merit)
    return track.latest.time > piece.start and not poorer.face.quality.usable and _same_place(track.box, piece.box)


def _cosine(a: Face, b: Face) -> float:
    return float(a.embedding.vector @ b.embedding.vector)


def _is_turned(face: Face) -> bool:
    return any(flag.code == "turned" for flag in face.quality.flags)


def _same_place(a: Box, b: Box) -> bool:
    return math.dist((a.x + a.width / 2, a.y + a.height / 2), (b.x + b.width / 2, b.y + b.height / 2)) < a.width
