"""How a run ends: its pack, its report, and its result in plain sentences."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from virtface_models.terminal import note
from virtface_training.checkpoint import read_checkpoint
from virtface_training.data.split import Split
from virtface_training.export import export_pack
from virtface_training.learner import Learner
from virtface_training.report import write_report
from virtface_training.run_folder import RunFolder
from virtface_training.run_log import read_log
from virtface_training.validation import Validation, class_angles

_PAIRS = {"accepted": "clean photos", "accepted_camera": "a poor camera's photo against a clean one"}


@dataclass(frozen=True)
class Outcome:
    step: int
    steps: int
    summary: list[str]
    pack: Path | None = None
    report: Path | None = None
    before: dict[str, float] | None = None
    after: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {name: str(value) if isinstance(value, Path) else value for name, value in vars(self).items()}


def conclude(folder: RunFolder, learner: Learner, split: Split, validation: Validation, steps: int) -> Outcome:
    checkpoint = read_checkpoint(folder.checkpoint)
    embeddings = validation.embeddings()
    after = validation.accepted(embeddings)
    before = None if checkpoint.before is None else validation.accepted(checkpoint.before)
    summary = [*split.describe(), *verdict(before, after)]
    if checkpoint.step < steps:
        summary.append(f"The time ran out at step {checkpoint.step:,} of {steps:,}. Add --resume to go on.")

    note("Exporting, checking and calibrating the pack")
    if earlier := folder.set_pack_aside():
        summary.append(f"The pack of an earlier stop is now {earlier}.")
    calibration = export_pack(folder.checkpoint, folder.pack).calibration
    if calibration is not None:
        summary.append(
            f"Thresholds are measured down to a false-match rate of {calibration.lowest_measured_rate:.1g}, on "
            f"{calibration.different_pairs:,} pairs of different people. Lower rates are extrapolated."
        )
    write_report(
        folder.report,
        title=checkpoint.recipe.pack.name,
        history=read_log(folder.path),
        embeddings=embeddings["clean"].numpy(),
        labels=validation.labels,
        angles=class_angles(learner, split, checkpoint.learner["classes"]),
        before=None if checkpoint.before is None else checkpoint.before["clean"].numpy(),
        summary=summary,
    )
    folder.note_export(checkpoint.step, checkpoint.recipe.pack)
    return Outcome(checkpoint.step, steps, summary, folder.pack, folder.report, before, after)


def verdict(before: dict[str, float] | None, after: dict[str, float]) -> list[str]:
    lines = []
    for name, accepted in after.items():
        line = f"On {_PAIRS[name]}, it misses {1 - accepted:.1%} of same-person pairs at a false-match rate of 1e-3"
        if before is not None:
            change = "WORSE than" if accepted < before[name] else "better than" if accepted > before[name] else "as did"
            line += f": {change} the model it started from ({1 - before[name]:.1%})"
        lines.append(line + ".")
    if before is not None and all(after[name] <= before[name] for name in after):
        lines.append("Fine-tuning did not help. Keep the starting model, or try more people or a lower optimizer.rate.")
    return lines
