"""Measures a backbone in training: on the held-out people, on pair sets, and against its class vectors."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from virtface_models.evaluation.scores import accepted_at, fold_accuracies
from virtface_models.faces import Floats, Pixels
from virtface_training.data import augment
from virtface_training.data.pair_sets import read_pair_set
from virtface_training.data.split import Split
from virtface_training.recipes.settings import CameraSpec
from virtface_training.step.learner import Learner

FMR = 1e-3
PAIRS = {"accepted": "clean photos", "accepted_camera": "a poor camera's photo against a clean one"}
_BATCH = 128


@torch.no_grad()
def embed(network: Callable[[Tensor], Tensor], crops: Pixels, camera: CameraSpec | None = None) -> Tensor:
    torch.manual_seed(0)  # the camera's noise is the same for every model measured
    parts = []
    for part in torch.from_numpy(crops).split(_BATCH):
        images = augment.as_images(part)
        images = images if camera is None else augment.through_camera(images, camera)
        parts.append(functional.normalize(network(images)).cpu())
    return torch.cat(parts)


def held_out_embeddings(
    network: Callable[[Tensor], Tensor], crops: Pixels, camera: CameraSpec | None
) -> dict[str, Tensor]:
    return {"clean": embed(network, crops)} | ({"camera": embed(network, crops, camera)} if camera else {})


class Validation:
    """Its figures are those that a pack of the backbone would give."""

    def __init__(self, learner: Learner, split: Split, pair_sets: Sequence[str]) -> None:
        self._learner = learner
        self.crops, self.labels = split.read(split.held_out), split.held_out_labels
        size = learner.recipe.backbone.size
        self._pair_sets = {Path(name).stem: read_pair_set(Path(name), size) for name in pair_sets}

    def embeddings(self, *, mirror: bool | None = None) -> dict[str, Tensor]:
        recipe = self._learner.recipe
        mirror = recipe.pack.mirror if mirror is None else mirror
        return held_out_embeddings(self._learner.for_measuring(mirror=mirror), self.crops, recipe.camera)

    def accepted(self, embeddings: dict[str, Tensor]) -> dict[str, float]:
        """The share of same-person pairs accepted at a false-match rate of 1e-3."""
        clean = embeddings["clean"].numpy()
        figures = {"accepted": accepted_at(clean, self.labels, FMR)}
        if "camera" in embeddings:
            figures["accepted_camera"] = accepted_at(embeddings["camera"].numpy(), self.labels, FMR, references=clean)
        return figures

    def figures(self) -> dict[str, float]:
        """Those of the held-out people, and the accuracy on each pair set."""
        figures = self.accepted(self.embeddings())
        for name, (crops, same) in self._pair_sets.items():
            vectors = embed(self._learner.for_measuring(mirror=self._learner.recipe.pack.mirror), crops).numpy()
            figures[f"accuracy_{name}"] = float(fold_accuracies((vectors[0::2] * vectors[1::2]).sum(1), same).mean())
        return figures


def class_means(learner: Learner, split: Split) -> Tensor:
    """The mean direction of up to eight faces of each class in this process's shard."""
    shard = learner.classifier.shard
    faces = np.flatnonzero((split.labels >= shard.start) & (split.labels < shard.stop))
    faces = faces[np.argsort(split.labels[faces], kind="stable")]
    labels = split.labels[faces]
    faces = faces[np.arange(len(faces)) - np.searchsorted(labels, labels) < 8]
    sums = torch.zeros(learner.classifier.vectors.shape)
    for part in np.array_split(faces, len(faces) // 1024 + 1):
        vectors = embed(learner.for_measuring(), split.read(part))
        sums.index_add_(0, torch.from_numpy(split.labels[part] - shard.start), vectors)
    return functional.normalize(sums)


def class_angles(learner: Learner, split: Split, class_vectors: Tensor) -> Floats:
    """In degrees, for a thousand training faces."""
    faces = np.random.default_rng(0).permutation(split.training)[:1000]
    vectors = embed(learner.for_measuring(), split.read(faces))
    cosines = functional.cosine_similarity(vectors, class_vectors[split.labels[faces]])
    return cosines.clamp(-1, 1).acos().rad2deg().numpy()
