"""The in-memory search over one gallery. It knows no database, and can always be rebuilt from one."""

from virtface_service.index.face_index import FaceIndex, Hit, Part
from virtface_service.index.rows import UnknownKey

__all__ = ["FaceIndex", "Hit", "Part", "UnknownKey"]
