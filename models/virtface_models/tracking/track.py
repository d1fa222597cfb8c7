"""One person's frames, and the one face that stands for them."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from virtface_models.embedding import Embedding
from virtface_models.faces import CROP_SIZE, Box, Defects, Face, Quality

BEST_FRAMES = 10
FEWEST_FRAMES = 3
"""A shorter track may be a stray piece of another."""


def merit(quality: Quality, defects: Defects) -> float:
    """From 0 to 1. Frames are chosen by this and never by their score, which would pick a stranger's luckiest."""
    facing = max(math.cos(math.radians(quality.yaw)) * math.cos(math.radians(quality.pitch)), 0.1)
    flaws = (defects.blur, defects.noise, defects.eyes, defects.mouth, defects.cut, defects.faint, defects.doubt)
    whole = math.prod(1 - 0.8 * flaw for flaw in flaws)
    sharp = math.tanh(3 * quality.sharpness + 0.03)  # It goes on falling where the reading of blur is at its end.
    return min(quality.size / CROP_SIZE, 1) * sharp * facing * whole


@dataclass(frozen=True)
class Shot:
    face: Face
    time: float

    @cached_property
    def merit(self) -> float:
        return merit(self.face.quality, self.face.defects)

    @property
    def rank(self) -> tuple[bool, float]:
        """Where liveness is checked, a frame in which it can be judged comes first."""
        return self.face.liveness is not None and self.face.liveness.live is not None, self.merit


@dataclass(eq=False)
class Track:
    """`box` and `end` are of the last sighting, which need not have been embedded."""

    latest: Shot
    box: Box
    start: float
    end: float
    length: int = 0
    best: list[Shot] = field(default_factory=list)
    face: Face = field(init=False)
    """The mean of the deciding frames, with the quality of the best of them."""
    beside: set["Track"] = field(default_factory=set)
    """Those who were in a frame with this one, and so are other people."""
    settled: bool = False
    """It has been reported, and can no longer become part of another."""

    @property
    def is_ripe(self) -> bool:
        return len(self.best) >= FEWEST_FRAMES

    def would_gain(self, quality: Quality, defects: Defects) -> bool:
        return len(self.best) < BEST_FRAMES or merit(quality, defects) > 1.1 * self.best[-1].merit

    def take(self, shots: list[Shot], same_person: float) -> None:
        """Only frames whose cosine to the best one reaches `same_person` decide."""
        kept = sorted(self.best + shots, key=lambda shot: shot.rank, reverse=True)[:BEST_FRAMES]
        if all(any(shot is old for old in self.best) for shot in kept):
            return
        self.best, first = kept, kept[0]
        deciding = [
            shot
            for shot in kept
            if shot.rank >= (first.rank[0], 0.7 * first.merit)
            and (shot is first or shot.face.embedding.vector @ first.face.embedding.vector >= same_person)
        ]
        # Most must be live, or a print would need only one lucky frame. The others then lend nothing to the match.
        live = [shot for shot in deciding if shot.face.liveness]
        deciding = live if 2 * len(live) > len(deciding) else [shot for shot in deciding if not shot.face.liveness]
        mean = np.sum([shot.merit * shot.face.embedding.vector for shot in deciding], axis=0)
        embedding = Embedding(mean / np.linalg.norm(mean), first.face.embedding.model)
        self.face = deciding[0].face.model_copy(update={"embedding": embedding, "frames": len(deciding)})
