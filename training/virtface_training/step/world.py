"""The processes of a run: one, or those that `torchrun` started. The first one writes the run's files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from virtface_models.errors import Unavailable, VirtfaceError

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    control: Any = None
    """A gloo group for flags and checkpoints, which keeps them off the GPUs."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def part(self, count: int) -> slice:
        """This process's share of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def any_of(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process raised it."""
        if self.size == 1:
            return list(flags)
        raised = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(raised, group=self.control)
        return [count > 0 for count in raised.tolist()]

    def total(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` once. Every process gets its result or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except (VirtfaceError, OSError) as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, group=self.control)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        result: T = outcome[0]
        return result

    def joined_rows(self, rows: Tensor) -> Tensor:
        """On the leader, all processes' rows in order. Elsewhere, the process's own."""
        parts: list[Any] | None = [None] * self.size if self.leads else None
        dist.gather_object(rows, parts, group=self.control)
        return torch.cat(parts) if parts else rows


@contextmanager
def join_world(wanted: str) -> Iterator[World]:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise Unavailable("PyTorch finds no CUDA GPU. Install its CUDA build and a driver, or set run.device=cpu.")
    device = torch.device("cpu")
    if wanted != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield World(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        # The others wait on this group while the leader packs millions of photos.
        control = dist.new_group(backend="gloo", timeout=timedelta(days=2))
        yield World(device, dist.get_rank(), dist.get_world_size(), control)
    finally:
        dist.destroy_process_group()
