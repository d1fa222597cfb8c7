"""Turns the engine's results and the database's rows into answers."""

import json
from collections.abc import Sequence
from typing import Any

from virtface_models.faces import Face, PerhapsFace
from virtface_models.pipeline.compare import several_faces
from virtface_models.pipeline.pair_rule import Ruling
from virtface_service import answers
from virtface_service.galleries.base.indexes import Neighbour
from virtface_service.store.face_rows import FaceRow


def found_fields(face: Face | None) -> dict[str, Any]:
    """What is stored of a face, beside its vector and its crop. Nothing, where an embedding stood in for the photo."""
    if face is None:
        return {}
    return face.model_dump(mode="json", include=set(PerhapsFace.model_fields)) | {
        "defects": face.defects.to_bytes().hex()
    }


def stored_fields(face: FaceRow) -> dict[str, Any]:
    return face.found | {"id": face.id, "has_crop": face.has_crop, "created_at": face.created_at}


def candidate_fields(neighbour: Neighbour) -> dict[str, Any]:
    owner = neighbour.owner
    fields = {"person": owner.person, "name": owner.name, "face_id": owner.face_id}
    return fields | {"similarity": neighbour.similarity, "metadata": json.loads(owner.metadata)}


def identified_face(face: Face | None, nearest: Sequence[Neighbour], ruling: Ruling) -> answers.IdentifiedFace:
    not_live = face.not_live if face else None
    unclear = several_faces(face) if face and face.ambiguous else None
    candidates = tuple(answers.Candidate(**candidate_fields(neighbour)) for neighbour in nearest)
    return answers.IdentifiedFace(
        **(face.shown() if face else {}),
        match=candidates[0] if nearest and not not_live and ruling.admits(nearest[0].similarity) else None,
        candidates=candidates,
        threshold=ruling.decision.threshold,
        false_match_rate=ruling.decision.false_match_rate,
        extrapolated=ruling.decision.extrapolated,
        flags=tuple(filter(None, (not_live, unclear, *ruling.flags))),
    )
