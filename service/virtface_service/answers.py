"""The answers about galleries, people and errors. Those about photos are the engine's own results."""

from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, GetPydanticSchema

from virtface_models.answer import HIDDEN, MODEL_EXAMPLE, Answer, ModelId, Warnings, like
from virtface_models.embedding import Embedding
from virtface_models.errors import VirtfaceError
from virtface_models.faces import CropUrl, EmbeddedFace, Flags, PerhapsFace
from virtface_models.packs.curves import Calibration
from virtface_models.pipeline.decide import Decision

ERRORS = {
    "invalid_image": (400, "An image is empty, damaged or cut off."),
    "invalid_http": (400, "The request is not valid HTTP/1.1, or is cut off."),
    "unauthorized": (401, "The API key is missing, unknown, revoked or expired."),
    "forbidden": (403, "The key does not allow this; or, without keys, the request is foreign or forwarded."),
    "not_found": (404, "There is no such gallery, person, face or model."),
    "method_not_allowed": (405, "The route does not take this method."),
    "request_timeout": (408, "The upload stalled."),
    "model_mismatch": (409, "The embedding is another model's, or the gallery's pack cannot be had."),
    "invalid_pack": (409, "A pack is damaged, or is none."),
    "protected": (409, "The gallery is protected. An `admin` key can turn that off first."),
    "duplicate_face": (409, "The face must be unique, and matches the `person` that the problem names."),
    "different_person": (409, "The faces are clearly of two people; `?force=true` joins them anyway."),
    "confirmation_needed": (409, "This would erase `people`, or their crops; `?confirm=<gallery>` goes ahead."),
    "too_large": (413, "The request or an image is past a limit."),
    "unsupported_format": (415, "The bytes are in no format that the route reads."),
    "no_face": (422, "An image shows no face."),
    "multiple_faces": (422, "An image shows several faces, and none can be chosen."),
    "poor_quality": (422, "A face is too poor to match reliably; `?force=true` enrols it anyway."),
    "not_live": (422, "A live face is needed, and this is a print, a screen or an embedding, or cannot be judged."),
    "invalid_request": (422, "An option, id or field is wrong."),
    "internal_error": (500, "The service failed, and its log has the place."),
    "overloaded": (503, "Too much work is waiting. Nothing was done, so a retry is safe."),
    "unavailable": (503, "The database, the disk or a model's files cannot be used now."),
}
STATUSES = {code: status for code, (status, _) in ERRORS.items()}

_PersonId = Annotated[str, like("ada")]
_FaceId = Annotated[str, like("8c1f5e0a6b2d4c97")]
_Time = Annotated[datetime, like("2026-01-31T09:30:00Z")]
_Name = Annotated[str | None, like("Ada")]
_Metadata = Annotated[dict[str, Any], like({"floor": 3})]
_Similarity = Annotated[float, like(0.71)]
_FindingId = Annotated[str, like("poor-5d1c09a37be2-17", "The same in every review. Dismiss the finding by it.")]
_Cursor = Annotated[str | None, like(None, "Null on the last page.")]


class Problem(Answer):
    """RFC 9457. Branch on `code`; show `detail`."""

    type: str
    title: str
    status: int
    code: str = Field(json_schema_extra={"enum": list(STATUSES)})
    detail: str
    field: str | None = Field(default=None, description="The input at fault.")
    person: str | None = Field(default=None, description="With `duplicate_face`: whom the face matches.")
    similarity: float | None = Field(default=None, description="With `duplicate_face` and `different_person`.")
    outsiders: list[int] | None = Field(default=None, description="With `different_person`: which faces, from 0.")
    people: int | None = Field(default=None, description="With `confirmation_needed`: how many it would affect.")

    @classmethod
    def of(cls, error: VirtfaceError) -> Self:
        status = HTTPStatus(STATUSES.get(error.code, 500))
        detail = error.detail.encode(errors="replace").decode()
        at = {name: value for name in ("field", *error.FACTS) if (value := getattr(error, name)) is not None}
        return cls(type="about:blank", title=status.phrase, status=status.value, code=error.code, detail=detail, **at)


class EmbeddedImage(Answer):
    faces: tuple[EmbeddedFace, ...] = Field(description="Largest first; empty if there is none.")
    error: Annotated[Problem | None, like(None, "Why this image, one of several, could not be read.")]


class Embeddings(Answer):
    model: ModelId
    results: tuple[EmbeddedImage, ...] = Field(description="In request order.")

    @classmethod
    def read(cls, **body: Any) -> Self:
        """From JSON, in which an embedding is a bare list."""
        for face in (face for result in body["results"] for face in result["faces"]):
            face["embedding"] = Embedding(np.float32(face["embedding"]), body["model"])
        return cls(**body)


class Candidate(Answer):
    """A person, scored by all of their faces."""

    person: _PersonId
    name: Annotated[str | None, like("Ada", HIDDEN)] = None
    face_id: _FaceId | None = Field(default=None, description=f"The person's nearest face. {HIDDEN}")
    similarity: Annotated[float | None, like(0.71, HIDDEN)] = None
    metadata: Annotated[dict[str, Any] | None, like({"floor": 3}, HIDDEN)] = Field(default=None, repr=False)

    def __hash__(self) -> int:
        return hash((self.person, self.face_id, self.similarity))


class IdentifiedFace(PerhapsFace):
    crop_url: CropUrl = None
    match: Candidate | None = Field(description="Null for a stranger, who still has `candidates`.")
    candidates: tuple[Candidate, ...] = Field(default=(), description=f"The best distinct people. {HIDDEN}")
    threshold: Annotated[float | None, like(0.441, "The similarity that this face's best candidate must reach.")] = None
    false_match_rate: Annotated[float | None, like(0.00003, "For that one comparison.")] = None
    extrapolated: Annotated[bool | None, like(False)] = None
    flags: Flags = ()


class Identification(Decision):
    """The decision here is the gallery's, which is never raised."""

    faces: tuple[IdentifiedFace, ...] = Field(description="Largest first; empty if there is none.")


class StoredFace(PerhapsFace):
    id: _FaceId
    has_crop: Annotated[bool, like(True)]
    created_at: _Time


class EnrolledFace(StoredFace):
    created: Annotated[bool, like(True, "False where the person had this very image already.")]


class Enrolment(Answer):
    person: _PersonId
    faces: tuple[EnrolledFace, ...] = Field(description="In request order.")
    warnings: Warnings
    flags: Flags = ()


class Person(Answer):
    person: _PersonId
    name: _Name
    metadata: _Metadata
    faces: tuple[StoredFace, ...]
    created_at: _Time
    enrolled_at: _Time | None = Field(default=None, description="Their latest enrolment, from which retention counts.")
    expires_at: _Time | None = Field(default=None, description="From then on they never match, and are erased.")


class PersonPage(Answer):
    items: tuple[Person, ...]
    next_cursor: _Cursor


class PlannedPerson(Answer):
    """Their details are those that the list gives, and enrolling sets them."""

    person: _PersonId
    photos: Annotated[tuple[str, ...], like(["ada/1.jpg"], "As `files` named them.")]
    name: _Name
    metadata: _Metadata
    expires_at: _Time | None
    enrolled: Person | None = Field(description="Whoever has this id already, as they are now.")
    namesakes: tuple[Person, ...] = Field(description="A few others with this id or name, whatever the case.")


@dataclass(frozen=True)
class Skipped:
    path: Annotated[str, like("notes.txt", "A file, or a line of the list.")]
    code: Annotated[str, like("invalid_request")]
    reason: Annotated[str, like("It lies in no person's folder.")]
    person: _PersonId | None = None


class ImportPlan(Answer):
    people: tuple[PlannedPerson, ...]
    skipped: tuple[Skipped, ...]
    warnings: Warnings


class SimilarPerson(Candidate):
    own_face_id: _FaceId = Field(description="Of the person who was asked about, the face nearest to `face_id`.")


class SimilarPeople(Answer):
    person: _PersonId
    threshold: Annotated[float | None, like(0.441, "Identify's, unraised. Null where the pack has no calibration.")]
    candidates: tuple[SimilarPerson, ...] = Field(description="The nearest other people, best first.")


class ExportedFace(StoredFace):
    crop: Annotated[str | None, like(None, "Its data: URL, where one is stored.")] = Field(default=None, repr=False)
    sha256: Annotated[str, like("9f86d081884c7d65…", "Of the file or the embedding that was enrolled.")]
    embedding: Annotated[list[float], like([0.0713, -0.1284, 0.0352])] = Field(repr=False)
    other_embeddings: Annotated[
        dict[str, list[float]], like({}, "By model. There are some only while the gallery moves to another.")
    ] = Field(repr=False)
    defects: Annotated[str | None, like(None, "The measures of blur, noise and cover, in hexadecimal as stored.")] = (
        None
    )
    dismissed: Annotated[tuple[str, ...], like([], "The kinds of review finding that were dismissed for this face.")]


class PersonExport(Person):
    """All that is stored on one person. Each face has its `crop`, where one is stored."""

    gallery: Annotated[str, like("staff")]
    model: ModelId
    exported_at: _Time
    faces: tuple[ExportedFace, ...]
    dismissed_duplicates: Annotated[int, like(0, "How many others a review was told are not this person.")]


class ReviewedFace(Answer):
    """With `has_crop`, its picture is at `…/people/{person}/faces/{face_id}/image`."""

    person: _PersonId
    name: _Name
    face_id: _FaceId
    has_crop: Annotated[bool, like(True)]


class Duplicate(Answer):
    """Two ids that seem to be one person, shown by their nearest faces."""

    id: _FindingId
    a: ReviewedFace
    b: ReviewedFace
    similarity: _Similarity


class Mislabelled(Answer):
    """A face that seems to be under the wrong person."""

    id: _FindingId
    face: ReviewedFace
    own: ReviewedFace | None = Field(description="The nearest of the person's other faces.")
    own_similarity: _Similarity | None
    resembles: ReviewedFace | None = Field(description="Someone else's face that it matches, if any does.")
    similarity: _Similarity | None


class PoorFace(Answer):
    id: _FindingId
    face: ReviewedFace
    flags: Flags


class FindingCounts(Answer):
    duplicates: Annotated[int, like(2)]
    mislabelled: Annotated[int, like(1)]
    poor: Annotated[int, like(5)]


class Review(Answer):
    """Each list has the worst first."""

    duplicates: tuple[Duplicate, ...]
    mislabelled: tuple[Mislabelled, ...]
    poor: tuple[PoorFace, ...]
    totals: FindingCounts = Field(description="How many were found, which may be more than are listed.")
    dismissed: Annotated[int, like(0, "How many findings are dismissed. Only `?dismissed=true` lists them.")]
    people: Annotated[int, like(120)]
    faces: Annotated[int, like(310)]
    threshold: Annotated[float, like(0.414, "The similarity at which the rates were taken.")]
    false_match_rate: Annotated[
        float | None, like(0.00012, "Measured among the gallery's own people. Null where they are too few.")
    ]
    expected_false_match_rate: Annotated[float | None, like(0.0001, "What the pack's curve states.")]
    false_matches: Annotated[int, like(6, "Those of `pairs` that reach the threshold.")] = 0
    pairs: Annotated[int, like(47_000, "The pairs of different people's faces that were measured.")]


class Gallery(Answer):
    """`threshold` and the two fields after it are null where the gallery's pack has no calibration."""

    name: Annotated[str, like("staff")]
    model: Annotated[str, like(MODEL_EXAMPLE, "The pack that this gallery is pinned to.")]
    people: Annotated[int, like(120)]
    faces: Annotated[int, like(310)]
    fmr: Annotated[float, like(0.0001)]
    fpir: Annotated[float, like(0.01)]
    store_crops: Annotated[bool, like(True)]
    require_liveness: Annotated[bool, like(False, "Identify and a person's verify always check liveness.")] = False
    protected: Annotated[bool, like(False, "The gallery cannot be deleted.")] = False
    unique: Annotated[bool, like(False, "A face that matches someone else cannot be enrolled.")] = False
    retention_days: Annotated[int | None, like(None, "People are erased this long after their latest enrolment.")] = (
        None
    )
    threshold: Annotated[float | None, like(0.441, "Identify's, at the present size.")]
    expected_miss_rate: Annotated[float | None, like(0.04, "The share of true pairs under it, if the pack knows.")]
    extrapolated: Annotated[bool | None, like(False)]
    created_at: _Time


class GalleryPage(Answer):
    items: tuple[Gallery, ...]
    next_cursor: _Cursor


class Auth(Answer):
    """What the caller may do."""

    required: Annotated[bool, like(True)]
    scope: Annotated[str, like("read")]
    gallery: Annotated[str | None, like(None)]


# The client hands it on as a plain dict, and OpenAPI still lists its fields.
_AS_CALIBRATION = GetPydanticSchema(get_pydantic_json_schema=lambda _, of: of(Calibration.__pydantic_core_schema__))


class Model(Answer):
    id: ModelId
    name: Annotated[str, like("sface")]
    description: Annotated[str, like("SFace, from the OpenCV Zoo")] = ""
    dimension: Annotated[int, like(128)]
    licence: Annotated[str, like("Apache-2.0")]
    training_data: Annotated[str, like("Undocumented")]
    accuracy: Annotated[dict[str, float], like({"lfw": 0.99})]
    calibration: Annotated[
        Annotated[dict[str, Any], _AS_CALIBRATION] | None, like(None, "The measured error rates at each threshold.")
    ] = Field(repr=False)
    detector: Annotated[str, like("yunet")]
    device: Annotated[str, like("cpu")]
    runtime: Annotated[str, like("openvino")] = ""
    notice: Annotated[str | None, like(None, "Set when the service fell back to the bundled pack.")]
    auth: Auth | None = None


class Status(Answer):
    status: Annotated[Literal["ok"], like("ok")]
