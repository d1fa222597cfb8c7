"""InsightFace's `.bin` pair sets, such as `lfw.bin`: a pickle of (encoded images, whether each pair is one person)."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from virtface_models.errors import InvalidRequest, VirtfaceError
from virtface_models.faces import CROP_SIZE, Pixels
from virtface_training.data.crops import decode_crop, scaled

_NUMPY_NAMES = ("_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype")


def read_pair_set(path: Path, size: int = CROP_SIZE) -> tuple[Pixels, NDArray[np.bool_]]:
    """Crops 2i and 2i + 1 make pair i. No code that the file names is run."""
    try:
        with path.open("rb") as file:
            images, flags = _InertUnpickler(file, encoding="bytes").load()
        encoded = [image.content() if isinstance(image, _Array) else image for image in _items(images)]
        same = np.array([any(f.content()) if isinstance(f, _Array) else bool(f) for f in _items(flags)], np.bool_)
        if not len(same) or len(encoded) != 2 * len(same) or not all(isinstance(e, bytes) for e in encoded):
            raise ValueError("it does not hold two images for each pair")
    except OSError as error:
        raise InvalidRequest(f"{path} cannot be read: {error.strerror}.") from error
    except Exception as error:  # pickle documents no limit to what damaged input raises
        raise InvalidRequest(f"{path} is no InsightFace pair set: {error}.") from error
    crops = np.empty((len(encoded), size, size, 3), np.uint8)
    for index, image in enumerate(encoded):
        try:
            crops[index] = scaled(decode_crop(image), size)
        except VirtfaceError as error:
            raise InvalidRequest(f"Image {index} of {path} cannot be used. {error.detail}") from error
    return crops, same


class _Array:
    """Stands in for a NumPy constructor, and only keeps what it was given. Of a flag, any byte that is set counts."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def content(self) -> Any:
        if self.state is not None:
            return self.state[-1]
        return bytes(next(a for a in self.arguments if isinstance(a, bytes | bytearray)))

    def items(self) -> list[Any]:
        content = self.content()
        if isinstance(content, list):
            return content
        count = (self.state[1] if self.state is not None else self.arguments[2])[0]
        width = len(content) // count
        return [_Array(content[start : start + width]) for start in range(0, len(content), width)]


def _items(sequence: Any) -> list[Any]:
    return sequence.items() if isinstance(sequence, _Array) else list(sequence)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return _Array
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
