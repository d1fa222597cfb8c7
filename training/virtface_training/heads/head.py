"""What a head sees of the classifier. Three numbers a face are enough, so any head works sharded and sampled."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional


class Logits(NamedTuple):
    own: Tensor
    """W_y · x"""
    others: Tensor
    """log Σ exp(W_j · x) over j ≠ y"""
    norms: Tensor
    """‖W_y‖ ‖x‖, the most that `own` can be"""


class Head(Protocol):
    @property
    def scale(self) -> float | None:
        """With a scale, both sides are normalised and a logit is scale × cosine."""

    def losses(self, logits: Logits) -> Tensor:
        """One loss for each face."""


def to_scale(features: Tensor, vectors: Tensor, scale: float | None) -> tuple[Tensor, Tensor]:
    if scale is None:
        return features, vectors
    return scale * functional.normalize(features), functional.normalize(vectors)


def cross_entropy(own: Tensor, rivals: Tensor) -> Tensor:
    """-log softmax of `own`, given the log-sum-exp of all other logits."""
    return torch.logaddexp(own, rivals) - own
