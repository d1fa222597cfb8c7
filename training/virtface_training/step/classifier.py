"""The class vectors, whole or sharded over the processes, with optional sampling of negative classes (Partial FC)."""

import math
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor, nn

from virtface_training.heads.head import Head, Logits, to_scale
from virtface_training.step.world import World

_ABSENT = -1e30  # finite, so that a shard with no rival class yields a zero gradient and not NaN


class Classifier(nn.Module):
    """Takes this process's part of the batch and all of the batch's labels, and returns the mean loss."""

    def __init__(
        self, head: Head, classes: int, dimension: int, world: World, *, sharded: bool = False, sample_rate: float = 1.0
    ) -> None:
        super().__init__()
        self.head, self.world, self.sample_rate = head, world, sample_rate
        self.sharded = sharded and world.size > 1
        self.shard = world.part(classes) if self.sharded else slice(0, classes)
        # All are drawn, so that the start does not depend on the number of processes.
        self.vectors = nn.Parameter(torch.empty(classes, dimension).normal_(std=0.01)[self.shard].clone())
        self._sampled: tuple[Tensor, Tensor] | None = None
        """The classes of the step in hand, and a copy of their vectors."""

    def sample(self, labels: NDArray[np.int64]) -> None:
        """Chooses once for all passes of a step. The batch's own classes are kept, so the virtual logit stays exact."""
        if self.sample_rate == 1 or self._sampled:
            return
        own = np.unique(labels[(labels >= self.shard.start) & (labels < self.shard.stop)]) - self.shard.start
        # On the device, and a count that the host knows, so that it neither works through the classes nor waits.
        lots = torch.rand(len(self.vectors), device=self.world.device).index_fill_(0, self.world.upload(own), 2)
        count = min(len(own) + math.ceil(len(lots) * self.sample_rate), len(lots))
        rows = lots.topk(count, sorted=False).indices.sort().values
        self._sampled = rows, self.vectors.detach().index_select(0, rows).requires_grad_()

    def collect_gradient(self) -> None:
        """Ends a sampled step. Autograd's own sparse gradient would need coalescing, for which the host waits."""
        if self._sampled:
            (rows, vectors), self._sampled = self._sampled, None
            assert vectors.grad is not None
            self.vectors.grad = torch.sparse_coo_tensor(
                rows[None], vectors.grad, self.vectors.shape, is_coalesced=True, check_invariants=False
            )

    def forward(self, features: Tensor, labels: NDArray[np.int64]) -> Tensor:
        if self.sharded:
            features = _Gather.apply(features, self.world, True).flatten(0, 1)
        else:
            labels = labels[self.world.part(len(labels))]
        own, others, norms = self._local_logits(features, labels)
        if self.sharded:
            own, others, norms = _Gather.apply(torch.stack([own, others, norms]), self.world, False).unbind(1)
            own, others, norms = own.sum(0), others.logsumexp(0), norms.sum(0)
        return self.head.losses(Logits(own, others, norms)).mean()

    def _local_logits(self, features: Tensor, labels: NDArray[np.int64]) -> Logits:
        """`own` and `norms` are zero for a face whose class lives in another shard."""
        here = (labels >= self.shard.start) & (labels < self.shard.stop)
        own_columns = self.world.upload(np.where(here, labels - self.shard.start, 0))
        vectors: Tensor = self.vectors
        if self._sampled:
            rows, vectors = self._sampled
            own_columns = torch.searchsorted(rows, own_columns)
        features, vectors = to_scale(features, vectors, self.head.scale)

        is_here = self.world.upload(here)[:, None]
        own_vectors = vectors.index_select(0, own_columns) * is_here
        rivals = (features @ vectors.T).scatter_add_(1, own_columns[:, None], is_here.to(features.dtype) * _ABSENT)
        return Logits(
            own=(features * own_vectors).sum(1),
            others=rivals.logsumexp(1),
            norms=features.norm(dim=1) * own_vectors.norm(dim=1),
        )


class _Gather(torch.autograd.Function):
    """Stacks every process's tensor.

    Every process computes the same loss from the gathered logits, so their gradient is whole already. That of the
    features is `partial`: it is summed over the shards, and scaled to undo DistributedDataParallel's averaging.
    """

    @staticmethod
    def forward(context: Any, tensor: Tensor, world: World, partial: bool) -> Tensor:
        context.world, context.partial = world, partial
        parts = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for _ in range(world.size)]
        dist.all_gather(parts, tensor.contiguous())
        return torch.stack(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        world: World = context.world
        if context.partial:
            gradient = world.total(gradient.contiguous() * world.size)
        return gradient[world.rank], None, None
