"""Runs the steps: logs, measures after each epoch, saves now and then, and stops cleanly when told to."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from virtface_models.terminal import note
from virtface_training.data.batches import Batches
from virtface_training.learner import Learner
from virtface_training.optimizers import rate_factor
from virtface_training.run_log import RunLog
from virtface_training.validation import Validation

_SECONDS_BETWEEN_LINES = 10


def run_steps(
    learner: Learner, batches: Batches, validation: Validation, folder: Path, start: int, save: Callable[[int], None]
) -> tuple[int, bool]:
    """Returns the number of steps now done and saved, and whether a signal stopped the run."""
    recipe, world = learner.recipe, learner.world
    step, interrupted = start, False
    saved_at = time.monotonic()
    deadline = saved_at + 60 * (recipe.run.minutes or math.inf)
    with ExitStack() as stack:
        signals = stack.enter_context(_caught_signals())
        meter = _Meter(stack.enter_context(closing(RunLog(folder, start))), batches) if world.leads else None
        for batch in stack.enter_context(closing(batches.starting_at(start))):
            factor = rate_factor(step, batches.steps, recipe.schedule)
            loss = learner.step(batch, step, factor)
            step += 1
            now = time.monotonic()
            due = now - saved_at >= recipe.run.checkpoint_seconds
            interrupted, late, due = world.any_of(bool(signals), now >= deadline, due)
            last = interrupted or late or step == batches.steps
            if meter is not None:
                meter.losses.append(loss)
                if step % recipe.run.log_steps == 0 or last:
                    meter.log_progress(step, recipe.optimizer.rate * factor, deadline)
            if batches.epochs_done(step) > batches.epochs_done(step - 1):
                # Through on_leader, the others wait for it without a GPU collective timing out.
                world.on_leader(partial(meter.log_epoch, step, validation) if meter else lambda: None)
            if due or last:
                save(step)
                saved_at = time.monotonic()
            if last:
                break
    return step, interrupted


class _Meter:
    def __init__(self, log: RunLog, batches: Batches) -> None:
        self._log, self._batches = log, batches
        self.losses: list[float] = []
        self._since = time.monotonic()
        self._shown_at = -math.inf

    def log_progress(self, step: int, rate: float, deadline: float) -> None:
        now, batches = time.monotonic(), self._batches
        loss, seconds = sum(self.losses) / len(self.losses), (now - self._since) / len(self.losses)
        self.losses, self._since = [], now
        speed = batches.size / seconds
        self._log.add(step, batches.epochs_done(step - 1) + 1, loss=loss, learning_rate=rate, images_per_second=speed)
        if now - self._shown_at >= _SECONDS_BETWEEN_LINES:
            self._shown_at = now
            left = timedelta(seconds=round(max(0, min((batches.steps - step) * seconds, deadline - now))))
            note(f"step {step:,}/{batches.steps:,}  loss {loss:.3f}  {speed:,.0f} images/s  {left} left")

    def log_epoch(self, step: int, validation: Validation) -> None:
        epoch = self._batches.epochs_done(step)
        figures = validation.accepted(validation.embeddings()) | validation.pair_accuracies()
        self._log.add(step, epoch, **figures)
        note(f"epoch {epoch}  " + "  ".join(f"{name} {value:.1%}" for name, value in figures.items()))


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM are only noted, so that the step in hand ends and is saved."""
    caught: list[int] = []
    earlier = {s: signal.signal(s, lambda number, _: caught.append(number)) for s in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
