"""Step 5: aligned crops to unit vectors."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from virtface_models.errors import InvalidPack
from virtface_models.faces import Floats
from virtface_models.packs.pack import Pack, Preprocessing
from virtface_models.runtime import embedder_network

_BATCH = 32


class Embedder:
    def __init__(self, pack: Pack, *, device: str, threads: int, exact: bool = False) -> None:
        self._pack, self._input, size = pack, pack.manifest.input, pack.manifest.input.size
        self.network = embedder_network(pack.graph, (3, size, size), device, threads, exact=exact)

    def __call__(self, crops: Sequence[Image.Image]) -> Floats:
        vectors = np.empty((len(crops), self._pack.dimension), np.float32)
        for start in range(0, len(crops), _BATCH):
            vectors[start : start + _BATCH] = self.network(network_input(crops[start : start + _BATCH], self._input))
        lengths = np.sqrt((vectors * vectors).sum(axis=1, keepdims=True))
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise InvalidPack(f"The model {self._pack.name} gave an embedding that is zero or not finite. Use another.")
        vectors /= lengths
        return vectors


def network_input(crops: Sequence[Image.Image], wanted: Preprocessing) -> Floats:
    """As a pack's manifest describes it."""
    size = wanted.size
    batch = np.empty((len(crops), 3, size, size), np.float32)
    for sample, crop in zip(batch, crops, strict=True):
        # Training scales its crops with this very filter.
        scaled = crop if crop.size == (size, size) else crop.resize((size, size), Image.Resampling.BILINEAR)
        planes = np.asarray(scaled).transpose(2, 0, 1)
        sample[:] = planes[::-1] if wanted.channels == "BGR" else planes
    if any(wanted.mean) or wanted.std != (1, 1, 1):
        batch -= np.array(wanted.mean, np.float32)[:, None, None]
        batch /= np.array(wanted.std, np.float32)[:, None, None]
    return batch
