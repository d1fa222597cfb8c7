"""How a run ends: its pack, its report, and its result in plain sentences."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from virtface_models.packs.curves import Calibration
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import DEFAULT_FMR
from virtface_models.terminal import note
from virtface_training.data.split import Split
from virtface_training.run.checkpoint import read_checkpoint
from virtface_training.run.export import ACCEPTED, ACCEPTED_BY_SFACE, INHERITED, export_pack
from virtface_training.run.folder import RunFolder
from virtface_training.run.report import write_report
from virtface_training.run.validation import PAIRS, Validation, class_angles
from virtface_training.step.learner import Learner

_MOST_MISSED = 0.5


@dataclass(frozen=True)
class Outcome:
    step: int
    steps: int
    summary: list[str]
    pack: Path | None = None
    report: Path | None = None
    before: dict[str, float] | None = None
    after: dict[str, float] = field(default_factory=dict)
    helped: bool | None = None
    """None in a run from nothing, and where the interval spans no change."""

    @classmethod
    def finished_earlier(cls, folder: RunFolder, steps: int) -> Self:
        tuned = Pack.load(folder.pack).manifest.fine_tuning
        summary = ["This run has already finished.", *([tuned.verdict] if tuned else [])]
        return cls(steps, steps, summary, folder.pack, folder.report, helped=tuned.helped if tuned else None)

    def to_json(self) -> dict[str, Any]:
        return {name: str(value) if isinstance(value, Path) else value for name, value in vars(self).items()}


def conclude(folder: RunFolder, learner: Learner, split: Split, validation: Validation, steps: int) -> Outcome:
    checkpoint = read_checkpoint(folder.checkpoint)
    embeddings = validation.embeddings()
    after = validation.accepted(embeddings)
    before = None if checkpoint.before is None else validation.accepted(checkpoint.before)

    note("Exporting, checking and calibrating the pack")
    earlier = folder.set_pack_aside()
    manifest = export_pack(folder.checkpoint, folder.pack, embeddings).manifest
    tuned = manifest.fine_tuning
    misses = (
        f"On {PAIRS[name]}, it misses {1 - share:.1%} of same-person pairs at a false-match rate of 1e-3."
        for name, share in after.items()
    )
    summary = [*split.describe(), *([tuned.verdict] if tuned else misses)]
    if (by_sface := manifest.accuracy.get(ACCEPTED_BY_SFACE)) is not None:
        size = manifest.input.size
        summary.append(f"On the same clean {size} px crops, sface misses {1 - by_sface:.1%} at that rate.")
    if checkpoint.step < steps:
        summary.append(f"The time ran out at step {checkpoint.step:,} of {steps:,}. Add --resume to go on.")
    if earlier:
        summary.append(f"The pack of an earlier stop is now {earlier}.")
    summary.append(describe_thresholds(manifest.calibration))
    angles = class_angles(learner, split, checkpoint.learner["classes"])
    write_report(folder, checkpoint, embeddings["clean"].numpy(), validation.labels, angles, summary, manifest)
    folder.note_export(checkpoint.step, checkpoint.recipe.pack)
    helped = tuned.helped if tuned else None
    return Outcome(checkpoint.step, steps, summary, folder.pack, folder.report, before, after, helped)


def advice(folder: Path) -> str:
    """To serve the pack only if it is of use, and no worse than what it would replace."""
    manifest = Pack.load(folder).manifest
    curves, tuned, accepted = manifest.calibration, manifest.fine_tuning, manifest.accuracy.get(ACCEPTED, 0)
    missed = max(1 - accepted, (curves.miss_rate(curves.threshold_for(DEFAULT_FMR)) or 0) if curves else 1)
    if missed > _MOST_MISSED:
        objection = f"at the default false-match rate it would turn away {missed:.0%} of same-person pairs"
    elif tuned and not tuned.helped:
        objection = "it did not beat the model that it started from"
    elif not tuned and accepted < manifest.accuracy.get(ACCEPTED_BY_SFACE, 0):
        objection = "sface does better on the same people"
    else:
        return f"Serve it: virtface serve --model {folder}"
    return f"Pack: {folder}. It is not worth serving: {objection}."


def describe_thresholds(calibration: Calibration | None) -> str:
    if calibration is None:
        return "It has no thresholds, as the held-out faces are not beside the checkpoint: use `virtface calibrate`."
    if calibration.source.startswith(INHERITED):
        return (
            "The held-out people are too few to measure thresholds on, and their scores agree with the starting "
            "pack's curves, so the new pack inherits those. Check them with `virtface calibrate` on more people."
        )
    return (
        f"Thresholds are measured down to a false-match rate of {calibration.lowest_measured_rate:.1g}, on "
        f"{calibration.different_pairs:,} pairs of different people. They are the cautious end of the interval that "
        f"{calibration.people:,} people allow, and lower rates are extrapolated."
    )
