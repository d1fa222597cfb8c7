"""Two bits for each dimension of each face, for a scan that reads a sixteenth of the memory.

Nothing is trained. After a random rotation the coordinates of any unit vector are close to independent Gaussians, so
one fixed codebook suits every model and gallery, and the error of an estimated score is known beforehand.
"""

import functools
import math

import faiss
import numpy as np

from virtface_models.faces import Floats
from virtface_service.index.rows import Ids

DIMENSIONS = range(32, 513)
"""Below these the estimates are too coarse to help; above them the scan's 16-bit sums could overflow."""

_RINGS = ((1, 0.0), (6, 0.92), (9, 1.9))
"""Points and radius of each ring of the 16 points that k-means finds for a 2-d standard Gaussian."""
_DISTORTION = 0.11
"""The share of that Gaussian's variance which the 16 points lose."""


class Codes:
    """A FAISS fast-scan index whose rows follow those of `Rows`. Not thread-safe."""

    def __init__(self, dimension: int) -> None:
        self._rotation = _rotation(dimension)
        width = self._rotation.shape[1]
        self._scan = faiss.IndexPQFastScan(width, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
        points = np.concatenate([radius * np.exp(2j * np.pi * np.arange(n) / n) for n, radius in _RINGS])
        codebook = points.astype(np.complex64).view(np.float32) / np.float32(math.sqrt(width))
        faiss.copy_array_to_vector(np.tile(codebook, width // 2), self._scan.pq.centroids)
        self._scan.is_trained = True
        self._packer = self._scan.get_CodePacker()
        self.error = math.sqrt(_DISTORTION / (1 - _DISTORTION) / width)
        """The standard deviation of an estimated score."""

    def append(self, vectors: Floats) -> None:
        self._scan.add(vectors @ self._rotation)

    def remove(self, row: int) -> None:
        """Moves the last code to `row` and wipes the last. FAISS's own `remove_ids` would repack every code."""
        last = self._scan.ntotal - 1
        code = np.zeros(self._packer.code_size, np.uint8)
        blocks = self._scan.codes.data()
        self._packer.unpack_1_c(blocks, last, faiss.swig_ptr(code))
        self._packer.pack_1_c(faiss.swig_ptr(code), row, blocks)
        code.fill(0)
        self._packer.pack_1_c(faiss.swig_ptr(code), last, blocks)
        self._scan.ntotal = last
        self._scan.ntotal2 = math.ceil(last / self._scan.bbs) * self._scan.bbs

    def shortlist(self, query: Floats, length: int) -> tuple[Ids, float]:
        """The rows with the best estimated scores, and an estimate that no other row exceeds."""
        estimates, rows = self._scan.search((query @ self._rotation)[None], length)
        found = rows[0] >= 0
        # Quantising shortens a vector by the share that it loses.
        return rows[0][found], float(estimates[0][found].min(initial=np.inf)) / (1 - _DISTORTION)


@functools.cache
def _rotation(dimension: int) -> Floats:
    """Orthonormal rows, of an even length because coordinates are coded in pairs."""
    width = dimension + dimension % 2
    matrix = np.linalg.qr(np.random.default_rng(dimension).standard_normal((width, width))).Q
    return np.ascontiguousarray(matrix[:dimension], np.float32)
