"""What every runtime offers."""

from typing import Any, Protocol

from numpy.typing import NDArray

from virtface_models.faces import Floats


class Network(Protocol):
    """A compiled graph with one input and one output, whose first axis is the batch. Safe to call from many threads."""

    name: str

    def __call__(self, batch: NDArray[Any]) -> Floats: ...
