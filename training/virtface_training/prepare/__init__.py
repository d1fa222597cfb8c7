"""`virtface prepare`: raw photos to training crops. Needs no torch."""

from virtface_training.prepare.preparation import Prepared, prepare

__all__ = ["Prepared", "prepare"]
