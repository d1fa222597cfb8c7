"""Training of face embeddings: the `virtface train`, `prepare` and `export` commands, and a head for your own loop."""

from typing import TYPE_CHECKING, Any

__all__ = ["VirtualSoftmax"]

if TYPE_CHECKING:
    from virtface_training.heads.virtual import VirtualSoftmax
else:

    def __getattr__(name: str) -> Any:
        """`virtface --help` imports this package, and must not load PyTorch."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from virtface_training.heads.virtual import VirtualSoftmax

        return VirtualSoftmax
