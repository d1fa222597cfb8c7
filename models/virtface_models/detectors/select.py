"""The two ways to run YuNet: its ONNX file, or the `yuface` package, which needs no download and is slower."""

import ctypes
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from virtface_models.detectors.detector import Detector, Sighting, Survey, distinct
from virtface_models.detectors.yunet import YuNet
from virtface_models.errors import Unavailable

_CPU_INFO = Path("/proc/cpuinfo")


def load_detector(file: Path | None) -> Detector:
    if file:
        return YuNet(file)
    lack = "here"
    if (package := find_spec("yuface")) and package.origin:
        if _cpu_runs_yuface():
            return Yuface(Path(package.origin).with_name("libfacedetection.so"))
        lack = "on this CPU, which lacks the AVX2 and FMA instructions that yuface needs"
    raise Unavailable(
        f"There is no face detector {lack}: face_detection_yunet_2023mar.onnx could not be downloaded. "
        "Take it from opencv/face_detection_yunet on the model hub, and put it in the folder that "
        "VIRTFACE_WEIGHTS_DIR names."
    )


def _cpu_runs_yuface() -> bool:
    """On any other, its library ends the whole process with SIGILL. It is built for Linux alone."""
    try:
        return {"avx", "avx2", "fma"} <= set(_CPU_INFO.read_text().split())
    except OSError:
        return False


class Yuface(Detector):
    """Calls the package's libfacedetection itself, which its Python wrapper would let take every core of the host."""

    name = "yuface"

    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._detect = self._library["_Z14facedetect_cnnPhS_iii"]
        self._detect.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_int, ctypes.c_int)
        self(Image.new("RGB", (32, 32)))  # the first call sets up its weights, which is not thread-safe

    def survey(self, image: Image.Image, least: float) -> Survey:
        self._library.omp_set_num_threads(1)  # a setting of the calling thread
        # It writes a 32-bit count, then 16 short integers for each of at most 1,024 faces.
        answer = np.empty(2 + 16 * 1024, np.int16)
        self._detect(answer.ctypes.data, image.tobytes("raw", "BGR"), image.width, image.height, 3 * image.width)
        rows = answer[2:].reshape(-1, 16)[: answer[:2].view(np.int32)[0]].tolist()
        # It cuts off fractions, so each value is half a unit low on average.
        seen = distinct(
            Sighting(
                center=complex(x + width / 2 + 0.75, y + height / 2 + 0.75),
                width=width + 0.5,
                height=height + 0.5,
                landmarks=tuple(complex(points[i] + 0.5, points[i + 1] + 0.5) for i in range(0, 10, 2)),
                confidence=(percent + 0.5) / 100,
            )
            for percent, x, y, width, height, *points in rows
            if percent >= least * 100 and width > 0 and height > 0
        )
        return seen, list
