"""Turns the engine's results and the database's rows into answers."""

import json
from collections.abc import Sequence
from typing import Any

from virtface_models.faces import Face
from virtface_models.pipeline.compare import Verification, several_faces
from virtface_models.pipeline.pair_rule import Ruling
from virtface_service import answers
from virtface_service.galleries.base.crops import crop_url
from virtface_service.galleries.base.indexes import Neighbour
from virtface_service.store.face_rows import FaceRow

# Release 0.1.0 stored a face's warnings without flags. These words tell its six sentences apart.
_EARLIER_WARNINGS = {
    "pixels wide": "small",
    "blurred": "blurred",
    "too dark": "dark",
    "washed out": "bright",
    "turned": "turned",
    "tipped": "tipped",
}


def face_fields(face: Face | None, *, crops: bool) -> dict[str, Any]:
    """There are none where an embedding stood in for the photo."""
    if face is None:
        return {}
    return face.to_json() | ({"crop": crop_url(face.crop)} if crops else {})


def stored_fields(face: FaceRow) -> dict[str, Any]:
    fields: dict[str, Any] = face.found | {"id": face.id, "has_crop": face.has_crop, "created_at": face.created_at}
    if (quality := fields.get("quality")) and "flags" not in quality:
        flags = [
            {"code": code, "detail": warning}
            for warning in quality["warnings"]
            for words, code in _EARLIER_WARNINGS.items()
            if words in warning
        ]
        fields["quality"] = quality | {"flags": flags}
    return fields


def candidate_fields(neighbour: Neighbour) -> dict[str, Any]:
    owner = neighbour.owner
    fields = {"person": owner.person, "name": owner.name, "face_id": owner.face_id}
    return fields | {"similarity": neighbour.similarity, "metadata": json.loads(owner.metadata)}


def identified_face(
    face: Face | None, nearest: Sequence[Neighbour], ruling: Ruling, *, crops: bool
) -> answers.IdentifiedFace:
    not_live = face.not_live if face else None
    unclear = several_faces(face) if face and face.ambiguous else None
    candidates = tuple(answers.Candidate(**candidate_fields(neighbour)) for neighbour in nearest)
    return answers.IdentifiedFace(
        **face_fields(face, crops=crops),
        match=candidates[0] if nearest and not not_live and ruling.admits(nearest[0].similarity) else None,
        candidates=candidates,
        threshold=ruling.decision.threshold,
        false_match_rate=ruling.decision.false_match_rate,
        extrapolated=ruling.decision.extrapolated,
        flags=tuple(filter(None, (not_live, unclear, *ruling.flags))),
    )


def verification(result: Verification, *, crops: bool) -> answers.Verification:
    fields = result.to_json() | {"unraised": result.unraised.to_json()}
    for name, face in (("face_a", result.face_a), ("face_b", result.face_b)):
        if face and crops:
            fields[name]["crop"] = crop_url(face.crop)
    return answers.Verification(**fields)
