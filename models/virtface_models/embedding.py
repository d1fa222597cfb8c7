"""A face as numbers, which can stand in for its photo."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from virtface_models.errors import InvalidRequest, ModelMismatch


class Embedding(np.ndarray[tuple[int, ...], np.dtype[np.float32]]):
    """A NumPy array that knows its `model`, the id of the pack that made it."""

    model: str

    def __new__(cls, vector: ArrayLike, model: str) -> Self:
        try:
            numbers = np.asarray(vector)
            embedding = numbers.astype(np.float32 if numbers.dtype == np.float32 else np.float64).view(cls)
        except (TypeError, ValueError, OverflowError):
            raise InvalidRequest("An embedding must be a flat list of numbers.") from None
        embedding.model = model
        return embedding

    @property
    def vector(self) -> NDArray[np.float32]:
        return self.view(np.ndarray)

    def unit_vector(self, model: str, dimension: int) -> NDArray[np.float32]:
        """Checked against the pack that is to use it."""
        if self.model != model:
            raise ModelMismatch(
                f"The embedding was made by the model {str(self.model)[:80]!r}, but this is {model!r}. "
                "Send the photo, or embed it again with this model."
            )
        vector = self.vector.astype(np.float64)
        if vector.ndim != 1:
            raise InvalidRequest(f"An embedding must be a flat list of {dimension} numbers.")
        if len(vector) != dimension:
            raise InvalidRequest(f"The embedding has {len(vector)} numbers, but this model's have {dimension}.")
        if not np.isfinite(vector).all():
            raise InvalidRequest("The embedding holds a number that is not finite. Send it as the model gave it.")
        if not vector.any():
            raise InvalidRequest("The embedding is all zeros, which describes no face. Send it as the model gave it.")
        vector /= np.abs(vector).max()  # squares of extreme values would overflow or vanish
        return np.asarray(vector / np.linalg.norm(vector), np.float32)

    def __array_finalize__(self, origin: object) -> None:
        self.model = getattr(origin, "model", "")

    def __array_wrap__(self, array: Any, context: object = None, return_scalar: bool = False, /) -> Any:
        """The result of arithmetic is a plain array or number."""
        return array[()] if return_scalar else array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vector, self.model)
