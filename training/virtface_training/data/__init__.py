"""Training faces: from folders or RecordIO into a packed cache, and out of it in batches."""

from virtface_training.data.face_set import FaceSet
from virtface_training.data.pair_sets import read_pair_set
from virtface_training.data.sources import open_faces

__all__ = ["FaceSet", "open_faces", "read_pair_set"]
