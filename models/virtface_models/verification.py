"""Step 5: are two faces the same person?"""

from dataclasses import dataclass
from typing import Any

from virtface_models.decide import Decision
from virtface_models.faces import Face


@dataclass(frozen=True)
class Verification:
    """A face is None where an embedding stood in for the photo."""

    match: bool
    similarity: float
    face_a: Face | None
    face_b: Face | None
    warnings: tuple[str, ...]
    decision: Decision
    same_picture: bool = False
    """Both faces are copies of one picture, so the match says nothing about who is present."""

    def to_json(self) -> dict[str, Any]:
        return {
            "match": self.match,
            "similarity": self.similarity,
            "face_a": self.face_a and self.face_a.to_json(),
            "face_b": self.face_b and self.face_b.to_json(),
            "warnings": list(self.warnings),
            "same_picture": self.same_picture,
            **self.decision.to_json(),
        }
