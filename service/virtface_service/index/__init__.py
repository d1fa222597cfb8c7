"""The in-memory search over one gallery. It knows no database, and can always be rebuilt from one."""

from virtface_service.index.face_index import FaceIndex, Hit, Part
from virtface_service.index.rows import MOST_KEYS, UnknownKey

__all__ = ["MOST_KEYS", "FaceIndex", "Hit", "Part", "UnknownKey"]
