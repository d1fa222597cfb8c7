"""A run's figures, in `log.jsonl` and for TensorBoard."""

import json
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

Row = dict[str, float]


def read_log(folder: Path) -> list[Row]:
    """A last line that a kill cut short is passed over."""
    path = folder / "log.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class RunLog:
    def __init__(self, folder: Path, step: int) -> None:
        """Rows past `step` are dropped, since a resumed run does those steps again."""
        self._path = folder / "log.jsonl"
        kept = folder / "log.partial"
        kept.write_text("".join(json.dumps(row) + "\n" for row in read_log(folder) if row["step"] <= step))
        kept.replace(self._path)
        self._board = SummaryWriter(folder / "tensorboard", purge_step=step + 1 if step else None)

    def add(self, step: int, epoch: int, **figures: float) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, "epoch": epoch, **figures}) + "\n")
        for name, value in figures.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._board.close()
