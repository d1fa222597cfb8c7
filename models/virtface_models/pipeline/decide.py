"""Turns a wanted error rate into the threshold that a similarity must reach."""

from functools import partial
from typing import Annotated, Self

import numpy as np

from virtface_models.answer import Answer, ModelId, like
from virtface_models.errors import InvalidRequest
from virtface_models.packs.curves import shifted
from virtface_models.packs.pack import Pack

DEFAULT_FMR = 1e-4
DEFAULT_FPIR = 0.01

_Number = int | float | np.floating


class Decision(Answer):
    """A pack without a curve has no calibration, and states no rate."""

    model: ModelId
    calibration_id: Annotated[str | None, like("3e9a41c07bd2")]
    threshold: Annotated[float, like(0.414, "The similarity that a match must reach.")]
    false_match_rate: Annotated[float | None, like(0.0001, "For one comparison at this threshold.")]
    extrapolated: Annotated[bool, like(False, "True past what was measured.")]

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def decide(pack: Pack, *, fmr: float | None = None, threshold: float | None = None, relief: float = 0) -> Decision:
    """`fmr` is the chance that someone else matches. `relief` is the part of the curve's margin that is not needed."""
    rate, calibration = check_rate("fmr", DEFAULT_FMR if fmr is None else fmr), pack.calibration
    if threshold is None:
        if calibration is None:
            raise InvalidRequest(
                f"The pack {pack.name} has no measured error rates, so no threshold follows from one. "
                "Run `virtface calibrate` on labelled photos, or give `threshold`."
            )
        threshold = shifted(calibration.threshold_for(rate), -relief)
    if isinstance(threshold, bool) or not isinstance(threshold, _Number) or not -1 <= threshold <= 1:
        raise InvalidRequest(f"threshold is a cosine from -1 to 1; {threshold!r:.40} is not.", field="threshold")
    cosine = float(threshold)
    known = partial(Decision, model=pack.id, calibration_id=pack.calibration_id, threshold=cosine)
    if calibration is None:
        return known(false_match_rate=None, extrapolated=True)
    # Rounded, so that a wanted 0.0001 does not come back as 0.00010000000000000009.
    stated = float(f"{calibration.false_match_rate(shifted(cosine, relief)):.9g}")
    return known(false_match_rate=stated, extrapolated=calibration.is_extrapolated(shifted(cosine, relief)))


def decide_search(
    pack: Pack,
    *,
    people: int,
    fpir: float | None = None,
    fmr: float | None = 1,
    threshold: float | None = None,
    relief: float = 0,
) -> Decision:
    """`fpir` is the chance that a stranger matches any of the `people`. No comparison is looser than `fmr`."""
    # Sharing the rate out holds however alike the faces are; 1 - (1 - rate)^(1/people) would assume independence.
    share = check_rate("fpir", DEFAULT_FPIR if fpir is None else fpir) / max(people, 1)
    return decide(pack, fmr=min(max(share, 1e-300), fmr or DEFAULT_FMR), threshold=threshold, relief=relief)


def check_rate(name: str, rate: object) -> float:
    if not isinstance(rate, _Number) or not 0 < rate < 1:
        raise InvalidRequest(f"{name} is a chance above 0 and below 1, such as 0.001; {rate!r:.40} is not.", field=name)
    return float(rate)
