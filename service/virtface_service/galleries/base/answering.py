"""Turns the engine's results and the database's rows into answers."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from virtface_models.faces import Face, Flag, PerhapsFace
from virtface_models.pipeline.assess import ASSESSMENT
from virtface_service.answers import IdentifiedFace
from virtface_service.galleries.base.indexes import Neighbour
from virtface_service.store.face_rows import FaceRow

_NAMED_TWICE = Flag("named_twice", "Another face in this photo got the same name. One may be a relative, or a picture.")


def found_fields(face: Face | None) -> dict[str, Any]:
    """What is stored of a face, beside its vector and its crop. Nothing, where an embedding stood in for the photo."""
    if face is None:
        return {}
    return face.model_dump(mode="json", include=set(PerhapsFace.model_fields)) | {
        "defects": face.defects.to_bytes().hex(),
        "assessment": ASSESSMENT,
    }


def stored_fields(face: FaceRow) -> dict[str, Any]:
    return face.found | {"id": face.id, "has_crop": face.has_crop, "created_at": face.created_at}


def candidate_fields(neighbour: Neighbour) -> dict[str, Any]:
    owner = neighbour.owner
    fields = {"person": owner.person, "name": owner.name, "face_id": owner.face_id}
    return fields | {"similarity": neighbour.similarity, "metadata": json.loads(owner.metadata)}


def with_namesakes_flagged(identified: Iterable[IdentifiedFace]) -> tuple[IdentifiedFace, ...]:
    faces = tuple(identified)
    names = Counter(face.match.person for face in faces if face.match)
    return tuple(
        face.model_copy(update={"flags": (*face.flags, _NAMED_TWICE)})
        if face.match and names[face.match.person] > 1
        else face
        for face in faces
    )
