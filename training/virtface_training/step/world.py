"""The processes of a run: one, or those that `torchrun` started. The first one writes the run's files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from numpy.typing import NDArray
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

    def upload(self, array: NDArray[Any]) -> Tensor:
        """From pinned memory, since any other copy has the host wait for all the work that the GPU still has."""
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(self.device, non_blocking=True)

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


def _why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return f"Its version {torch.__version__} was built without CUDA, so install the CUDA build."
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible} hides them all."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"It says: {str(error).splitlines()[0].rstrip('.')}."
    return "Check the driver with nvidia-smi."


@contextmanager
def join_world(wanted: str) -> Iterator[World]:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise Unavailable(f"PyTorch finds no CUDA GPU. {_why_no_gpu()} To train on the CPU, add --set run.device=cpu.")
    device = torch.device("cpu")
    if wanted != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= (gpus := torch.cuda.device_count()):
            raise Unavailable(f"This machine has {gpus} GPUs, so give torchrun at most --nproc-per-node {gpus}.")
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
