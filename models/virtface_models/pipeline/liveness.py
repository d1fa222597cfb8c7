"""Only when asked: is this face in front of the camera, or on a print or a screen?

Two of Minivision's MiniFASNets each look at the face with its surroundings, where a paper's edge or a bezel shows.
"""

import logging
import math
import threading
import time

import numpy as np
from PIL import Image

from virtface_models.detectors.detector import Sighting
from virtface_models.errors import InvalidPack, InvalidRequest, Unavailable
from virtface_models.faces import Box, Liveness, Pixels, Quality
from virtface_models.imaging.photo import Bounds, Photo
from virtface_models.packs.hub import HubFile
from virtface_models.pipeline.align import box_of
from virtface_models.runtime import Network, embedder_network

DEFAULT_THRESHOLD = 0.5
_REVISION = "bfcc7d48ea8412d55de406cecf96b65b3ca720b2"
LIVENESS_FILES = tuple(
    HubFile("yakhyo/uniface-weights", name, sha256, size, _REVISION)
    for name, sha256, size in (
        ("minifasnet_v2.onnx", "b32929adc2d9c34b9486f8c4c7bc97c1b69bc0ea9befefc380e4faae4e463907", 1_743_581),
        ("minifasnet_v1se.onnx", "ebab7f90c7833fbccd46d3a555410e78d969db5438e169b6524be444862b3676", 1_742_335),
    )
)

_GROWTHS = (2.7, 4.0)
_SIDE, _LIVE_CLASS = 80, 1
# The nets know a VGA camera's grain, so a much finer frame is first averaged down to about that.
_CAMERA_SIDE = 480
# On NUAA's training lists, prints begin to pass with less room or less light, and most smaller live faces fail.
_LEAST_ROOM, _LEAST_EXPOSURE, _LEAST_WIDTH = 1.25, 0.12, 40
# Requests wait for the hub meanwhile, so it gets little time, and a rest after it has failed.
_HUB_PATIENCE, _HUB_REST = 5.0, 60.0
_MISSING = (
    "Liveness cannot be checked, since its two weights files are missing or damaged. Run `virtface models pull "
    "liveness`, or put them in the folder that VIRTFACE_WEIGHTS_DIR names."
)
_log = logging.getLogger("virtface.models")


def missing_weights() -> str | None:
    """What to warn of, unless both files are on this machine. Uses no network."""
    try:
        return None if all(file.local() for file in LIVENESS_FILES) else _MISSING
    except InvalidPack as error:
        return f"{_MISSING} {error.detail}"


class LivenessCheck:
    """Costs nothing until `load`. Safe to call from many threads."""

    def __init__(self, threshold: float, *, device: str, threads: int) -> None:
        if not isinstance(threshold, int | float | np.floating) or not 0 < threshold < 1:
            raise InvalidRequest(f"The liveness threshold is above 0 and below 1; {threshold!r:.40} is not.")
        self.threshold = float(threshold)
        self._device, self._threads = device, threads
        self._networks: list[Network] = []
        self._loading = threading.Lock()
        self._hub_rests_until = -math.inf

    def load(self) -> list[Network]:
        if not self._networks:
            with self._loading:
                self._networks = self._networks or [
                    embedder_network(graph, (3, _SIDE, _SIDE), self._device, self._threads, exact=True)
                    for graph in self._graphs()
                ]
        return self._networks

    def __call__(self, photo: Photo, face: Sighting, quality: Quality, *, aligned: bool) -> Liveness:
        box = box_of(face, photo)
        if reason := _why_not(photo, box, quality, aligned):
            return Liveness(
                live=None, score=None, threshold=self.threshold, detail=f"Liveness cannot be judged. {reason}"
            )
        score = round(self.score(photo, box, quarter_turns=round(face.roll / (math.pi / 2))), 4)
        return Liveness(live=score >= self.threshold, score=score, threshold=self.threshold, detail=None)

    def score(self, photo: Photo, box: Box, *, quarter_turns: int = 0) -> float:
        """The mean of both nets' chances that the face is live."""
        chances = []
        for network, patch in zip(self.load(), patches(photo, box), strict=True):
            planes = np.rot90(patch, quarter_turns).transpose(2, 0, 1)
            logits = network(np.ascontiguousarray(planes[None, ::-1], np.float32))[0]
            odds = np.exp(logits - logits.max())
            chances.append(float(odds[_LIVE_CLASS] / odds.sum()))
        return sum(chances) / len(chances)

    def _graphs(self) -> list[bytes]:
        if time.monotonic() < self._hub_rests_until and missing_weights():
            raise Unavailable(_MISSING)
        try:
            return [file.fetch(patience=_HUB_PATIENCE).read_bytes() for file in LIVENESS_FILES]
        except (Unavailable, InvalidPack) as error:
            self._hub_rests_until = time.monotonic() + _HUB_REST
            _log.warning(error.detail)
            raise Unavailable(_MISSING) from error


def patches(photo: Photo, box: Box) -> list[Pixels]:
    """What each net is shown."""
    regions = [_grown(photo, box, growth) for growth in _GROWTHS]
    left, top, right, bottom = regions[0]
    view, where = photo.view(int(min(right - left, bottom - top) / _CAMERA_SIDE), regions[-1])

    def sampled(left: float, top: float, right: float, bottom: float) -> Pixels:
        start, end = where.to_view(complex(left, top)), where.to_view(complex(right, bottom))
        # As OpenCV did in their training. `resize` would smooth away the texture that they read.
        extent = (start.real, start.imag, end.real, end.imag)
        return np.asarray(view.transform((_SIDE, _SIDE), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR))

    distinct = {region: sampled(*region) for region in set(regions)}
    return [distinct[region] for region in regions]


def _why_not(photo: Photo, box: Box, quality: Quality, aligned: bool) -> str | None:
    if aligned or min(box.width, box.height) < 1 or _room(photo, box) < _LEAST_ROOM:
        return "The picture shows too little around the face. Step back, and send the camera's whole frame."
    if quality.size < _LEAST_WIDTH:
        return f"The face is only {quality.size:.0f} pixels wide. Move closer."
    if quality.exposure < _LEAST_EXPOSURE:
        return "The face is too dark. Add light from the front."
    return None if quality.usable else " ".join(("The face is too poor.", *quality.warnings))


def _room(photo: Photo, box: Box) -> float:
    """How many times the box fits into the frame."""
    return min((photo.width - 1) / box.width, (photo.height - 1) / box.height)


def _grown(photo: Photo, box: Box, growth: float) -> Bounds:
    """Grown about its centre as far as the frame allows, then shifted inside it, in whole pixels as the authors do."""
    growth = min(growth, _room(photo, box))
    width, height = box.width * growth, box.height * growth
    left = min(max(box.x + (box.width - width) / 2, 0), photo.width - 1 - width)
    top = min(max(box.y + (box.height - height) / 2, 0), photo.height - 1 - height)
    return int(left), int(top), int(left + width + 1e-6) + 1, int(top + height + 1e-6) + 1
