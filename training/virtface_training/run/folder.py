"""A run's folder, held by one run at a time. Nothing that an earlier run left is overwritten."""

import itertools
import json
from pathlib import Path

from filelock import FileLock, Timeout

from virtface_models.errors import InvalidRequest
from virtface_training.recipes.settings import PackSpec
from virtface_training.run.checkpoint import CHECKPOINT, read_checkpoint

HELD_OUT = "held-out.npz"
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / CHECKPOINT
        self.held_out = path / HELD_OUT
        self.cache = path / "cache"
        self.skipped = path / "skipped.jsonl"
        self.pack = path / "pack"
        self.report = path / "report.html"
        self._exported = path / "exported.json"
        self.lock = FileLock(path / _LOCK)

    def claim(self, *, resume: bool) -> bool:
        """Lock the folder, and say whether it has a checkpoint to go on from."""
        if self.path.exists() and not self.path.is_dir():
            raise InvalidRequest(f"{self.path} is a file. Give --out a new folder.")
        if self.path.is_dir() and not self.checkpoint.exists():
            # These are what a start leaves that stopped before its first checkpoint.
            ours = {_LOCK, HELD_OUT, self.cache.name, self.skipped.name, self.checkpoint.with_suffix(".partial").name}
            names = {entry.name for entry in self.path.iterdir()} - {".DS_Store", "lost+found"}
            if names - ours:
                raise InvalidRequest(f"{self.path} already holds other files. Give --out a new or empty folder.")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            raise InvalidRequest(f"Another run is working in {self.path}. Stop it, or choose another --out.") from None
        # A run that failed in its first steps, as for lack of memory, has nothing to lose.
        if self.checkpoint.exists() and not resume and read_checkpoint(self.checkpoint).step:
            raise InvalidRequest(f"{self.path} holds an earlier run. Add --resume to go on, or choose another --out.")
        return resume and self.checkpoint.exists()

    def note_export(self, step: int, spec: PackSpec) -> None:
        """Called once the pack and the report are both whole."""
        self._exported.write_bytes(_export_note(step, spec))

    def has_exported(self, step: int, spec: PackSpec) -> bool:
        """A pack may also be that of an earlier stop, or of other `pack.*` keys."""
        written = all(path.exists() for path in (self.pack, self.report, self._exported))
        return written and self._exported.read_bytes() == _export_note(step, spec)

    def set_pack_aside(self) -> Path | None:
        """A pack from an earlier stop may be in use, so it is kept under another name."""
        self._exported.unlink(missing_ok=True)
        if not self.pack.exists():
            return None
        names = (self.path / f"pack-earlier-{number}" for number in itertools.count(1))
        return self.pack.rename(next(name for name in names if not name.exists()))


def _export_note(step: int, spec: PackSpec) -> bytes:
    return json.dumps({"step": step, "pack": spec.model_dump()}).encode()
