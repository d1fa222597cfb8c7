"""How often the liveness check errs on a camera's own frames, in the terms of ISO/IEC 30107-3.

A frame that cannot be judged, or shows no face, is refused, so it counts against BPCER and never against APCER.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidRequest, NoFace, NotFound, Unavailable, VirtfaceError
from virtface_models.labelled.bulk import each_result
from virtface_models.labelled.folders import person_name, photo_files
from virtface_models.terminal import Progress

_RESAMPLES = 2000
_Z = 1.96
_UNSORTED = "attacks"


class Verdict(NamedTuple):
    path: Path
    live: bool | None


@dataclass(frozen=True)
class FrameRate:
    """`low` and `high` bound the true rate with 95% confidence."""

    rate: float
    low: float
    high: float
    errors: int
    frames: int
    unjudged: int

    def __str__(self) -> str:
        return (
            f"{self.rate:.2%} (95% interval {self.low:.2%} to {self.high:.2%}): "
            f"{self.errors:,} of {self.frames:,} frames; {self.unjudged:,} could not be judged"
        )


@dataclass(frozen=True)
class LivenessRates:
    threshold: float
    bpcer: FrameRate
    apcer: FrameRate
    """That of the most successful kind of attack, as the standard asks."""
    apcer_by_kind: dict[str, FrameRate]
    skipped: list[tuple[Path, str]]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"skipped": [{"path": str(path), "reason": reason} for path, reason in self.skipped]}

    def lines(self) -> list[str]:
        kinds = self.apcer_by_kind if len(self.apcer_by_kind) > 1 else {}
        return [
            *(f"skipped {path}: {reason}" for path, reason in self.skipped),
            f"At a liveness threshold of {self.threshold:g}:",
            f"BPCER, live frames refused: {self.bpcer}",
            f"APCER, attacks passed{' (of the worst kind)' if kinds else ''}: {self.apcer}",
            *(f"  {kind}: {rate}" for kind, rate in kinds.items()),
        ]


def measure_liveness(
    engine: FaceEngine, live: Path, attacks: Path, *, progress: Progress | None = None
) -> LivenessRates:
    """Each folder in `attacks` is a kind of attack, such as `print` or `phone`."""
    for folder in (live, attacks):
        if not folder.is_dir():
            raise NotFound(f"{folder} is not a folder. Give one that holds a camera's frames.")
    if live.resolve().is_relative_to(attacks.resolve()) or attacks.resolve().is_relative_to(live.resolve()):
        raise InvalidRequest("The live frames and the attacks must lie in two folders, neither inside the other.")

    of_live: list[Verdict] = []
    of_kind: dict[str, list[Verdict]] = {}
    skipped = []
    check = partial(engine.face, liveness=True)
    for path, result in each_result(check, photo_files([live, attacks]), threads=engine.threads, progress=progress):
        if isinstance(result, Unavailable):
            raise result
        if isinstance(result, VirtfaceError) and not isinstance(result, NoFace):
            skipped.append((path, result.detail))
            continue
        verdict = Verdict(path, None if isinstance(result, NoFace) or result.liveness is None else result.liveness.live)
        if path.is_relative_to(live):
            of_live.append(verdict)
        else:
            kind = _UNSORTED if path.parent == attacks else person_name(path.relative_to(attacks).parts[0])
            of_kind.setdefault(kind, []).append(verdict)
    if not of_live or not of_kind:
        raise InvalidRequest(f"{attacks if of_live else live} holds no frame that can be read.")
    by_kind = {kind: frame_rate(verdicts, live=False) for kind, verdicts in of_kind.items()}
    worst = max(by_kind.values(), key=lambda kind: (kind.rate, kind.high))
    return LivenessRates(engine.liveness_threshold, frame_rate(of_live, live=True), worst, by_kind, skipped)


def frame_rate(verdicts: Sequence[Verdict], *, live: bool) -> FrameRate:
    """Frames of one recording fail together, so Wilson's interval is widened by resampling whole folders."""
    wrong = np.array([bool(verdict.live) != live for verdict in verdicts])
    frames, rate = len(wrong), float(wrong.mean())
    centre = (wrong.sum() + _Z**2 / 2) / (frames + _Z**2)
    reach = _Z * math.sqrt(frames * rate * (1 - rate) + _Z**2 / 4) / (frames + _Z**2)
    _, folders = np.unique([str(verdict.path.parent) for verdict in verdicts], return_inverse=True)
    errors, sizes = np.bincount(folders, wrong), np.bincount(folders)
    draws = np.random.default_rng(0).integers(len(sizes), size=(_RESAMPLES, len(sizes)))
    low, high = np.quantile(errors[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.025, 0.975])
    low, high = max(min(low, centre - reach), 0), min(max(high, centre + reach), 1)
    return FrameRate(rate, float(low), float(high), int(wrong.sum()), frames, sum(v.live is None for v in verdicts))
