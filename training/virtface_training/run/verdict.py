"""Whether fine-tuning helped, and whether its pack may keep the starting pack's thresholds."""

import numpy as np
from torch import Tensor

from virtface_models.evaluation.difference import accepted_difference
from virtface_models.evaluation.rates import error_rates
from virtface_models.evaluation.scores import Labels, ScoreCounts
from virtface_models.faces import Floats
from virtface_models.packs.curves import ENOUGH_ERRORS, Calibration
from virtface_models.packs.manifest import FineTuning
from virtface_models.pipeline.decide import DEFAULT_FMR
from virtface_training.run.validation import FMR, PAIRS

_BEARABLE_LOSS = 0.01
"""On clean photos, in a run that aims at a poor camera."""
_CHECKED_RATES = (1e-1, 1e-2, 1e-3)
_BEARABLE_FACTOR = 2
_BEARABLE_SHIFT = 0.02
_ADVICE = {
    True: "Fine-tuning helped.",
    False: "Fine-tuning did harm. Keep the starting model, or try more people or a lower optimizer.rate.",
    None: "These people show no gain from fine-tuning. Keep the starting model, or try more people.",
}


def verdict(before: dict[str, Tensor], after: dict[str, Tensor], labels: Labels) -> FineTuning:
    """From both models' embeddings of the held-out faces. A run that imitates a poor camera is judged by that."""
    clean = before["clean"].numpy(), after["clean"].numpy()
    changes = {"accepted": accepted_difference(*clean, labels, FMR)}
    helped = changes["accepted"].better
    if "camera" in after:
        poor = before["camera"].numpy(), after["camera"].numpy()
        changes["accepted_camera"] = accepted_difference(*poor, labels, FMR, references=clean)
        helped = changes["accepted"].high >= -_BEARABLE_LOSS and changes["accepted_camera"].better
    sentences = (
        f"On {PAIRS[name]}, it accepts {change.after:.1%} of same-person pairs at a false-match rate of 1e-3, against "
        f"the starting model's {change.before:.1%}: {100 * change.value:+.1f} points "
        f"(95% interval {100 * change.low:+.1f} to {100 * change.high:+.1f})."
        for name, change in changes.items()
    )
    return FineTuning(helped=helped, verdict=" ".join([*sentences, _ADVICE[helped]]))


def may_inherit(curves: Calibration, before: Floats, after: Floats, labels: Labels) -> bool:
    """Where the held-out people are too few to measure the default rate, and give no reason to doubt `curves`.

    So few people cannot show that the rarest false matches are as they were. But the same pairs under both models
    show closely whether strangers' scores have moved.
    """
    then, now = (ScoreCounts.of_all_pairs(embeddings, labels) for embeddings in (before, after))
    if now.different_pairs * DEFAULT_FMR >= ENOUGH_ERRORS:
        return False
    shifts = [now.threshold_at(rate) - then.threshold_at(rate) for rate in (0.5, 0.1, 0.02)]
    if np.abs(shifts).max() > _BEARABLE_SHIFT:
        return False
    found = {rate: error_rates(after, labels, curves.threshold_for(rate)).false_matches for rate in _CHECKED_RATES}
    return all(seen.low <= rate * _BEARABLE_FACTOR for rate, seen in found.items())
