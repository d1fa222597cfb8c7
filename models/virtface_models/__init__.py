"""Photo to faces to embeddings, with model packs, thresholds and metrics.

>>> FaceEngine().verify("a.jpg", "b.jpg").match  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from virtface_models import errors
from virtface_models.errors import VirtfaceError

if TYPE_CHECKING:
    from virtface_models.embedding import Embedding
    from virtface_models.engine import FaceEngine
    from virtface_models.faces import Box, Face, Flag, Liveness, Quality
    from virtface_models.limits import Limits
    from virtface_models.pipeline.compare import Verification
    from virtface_models.pipeline.decide import Decision

__all__ = [
    "Box",
    "Decision",
    "Embedding",
    "Face",
    "FaceEngine",
    "Flag",
    "Limits",
    "Liveness",
    "Quality",
    "Verification",
    "VirtfaceError",
    "errors",
]

# Loaded on first use: `virtface --help` imports this package, and must not wait for NumPy and the runtimes.
_HOMES = ("limits", "embedding", "faces", "pipeline.decide", "pipeline.compare", "engine")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"{__name__}.{home}") for home in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
