"""YuNet (Wu, Peng and Yu, 2023), from its ONNX file. It knows upright faces of 10 to 300 pixels."""

import math
from functools import partial
from operator import itemgetter, mul
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from virtface_models.detectors.detector import MOST_HINTS, Detector, Hint, Sighting, Survey, distinct
from virtface_models.detectors.yunet_graph import STRIDES, any_size_graph
from virtface_models.faces import Floats
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork

_VOTE = 10
# A face of 10 pixels may score under 0.01, and is still among the strongest places of its picture.
_FAINTEST_HINT = 0.003


class YuNet(Detector):
    name = "yunet"
    gives_hints = True

    def __init__(self, file: Path) -> None:
        # On the CPU even beside a GPU, which would plan its convolutions anew for each photo's shape.
        self._network = OnnxRuntimeNetwork(any_size_graph(file))

    def survey(self, image: Image.Image, least: float) -> Survey:
        width, height = map(_least_side, image.size)
        lines = np.frombuffer(image.tobytes("raw", "RGB;L"), np.uint8).reshape(image.height, 3, image.width)
        batch = np.zeros((1, 3, height, width), np.uint8)
        batch[0, ::-1, : image.height, : image.width] = lines.transpose(1, 0, 2)
        cells = self._network(batch)[0]
        return _sightings(cells, width, height, least), partial(_hints, cells, width, height)


def _least_side(side: int) -> int:
    return math.ceil(side / STRIDES[-1]) * STRIDES[-1]


def _sightings(cells: Floats, width: int, height: int, least: float) -> list[Sighting]:
    """In plain Python: for a dozen cells, NumPy's calls cost more than their work."""
    (hits,) = (cells[0] > least).nonzero()
    votes = []
    for index, row in zip(hits.tolist(), cells.take(hits, 1).T.tolist(), strict=True):
        corner, stride = _cell_at(index, width, height)
        center, size, *landmarks = map(complex, row[1::2], row[2::2])
        size = complex(math.exp(size.real), math.exp(size.imag)) * stride
        votes.append((row[0], (corner + center) * stride, size, *[(corner + point) * stride for point in landmarks]))
    return _vote(sorted(votes, key=itemgetter(0), reverse=True))


def _hints(cells: Floats, width: int, height: int) -> list[Hint]:
    """The peaks among the finest cells, which are the ones for small faces. Strongest first."""
    stride = STRIDES[0]
    scores, across, down = cells[:3, : width * height // stride**2].reshape(3, height // stride, width // stride)
    around = np.pad(scores, 1)
    around = np.maximum.reduce([around[:-2], around[1:-1], around[2:]])
    around = np.maximum.reduce([around[:, :-2], around[:, 1:-1], around[:, 2:]])
    peaks = rows, columns = ((scores == around) & (scores > _FAINTEST_HINT)).nonzero()
    strengths, centers = scores[peaks], (columns + across[peaks] + 1j * (rows + down[peaks])) * stride
    best = np.argsort(-strengths)[:MOST_HINTS]
    return list(map(Hint, strengths[best].tolist(), centers[best].tolist()))


def _vote(votes: list[tuple[Any, ...]]) -> list[Sighting]:
    """Several cells see each face. Their weighted mean is steadier than the surest one alone.

    A vote is a score, a centre, a size and five landmarks, and the surest comes first.
    """
    sightings = []
    while votes:
        best, center, size = votes[0][:3]
        reach, same, others = abs(size) / 4, votes[:1], list[tuple[Any, ...]]()
        for vote in votes[1:]:
            (same if abs(vote[1] - center) <= reach and abs(vote[2] - size) <= 2 * reach else others).append(vote)
        scores, *columns = zip(*same, strict=True)
        weights = [math.exp((score - best) * _VOTE) for score in scores]
        total = sum(weights)
        center, size, *landmarks = [sum(map(mul, weights, column)) / total for column in columns]
        sightings.append(Sighting(center, size.real, size.imag, tuple(landmarks), best))
        votes = others
    return distinct(sightings)


def _cell_at(index: int, width: int, height: int) -> tuple[complex, int]:
    for stride in STRIDES:
        row, column = divmod(index, width // stride)
        if row < height // stride:
            break
        index -= (width // stride) * (height // stride)
    return complex(column, row), stride
