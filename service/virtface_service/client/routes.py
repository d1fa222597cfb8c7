"""What each method of the two clients sends, and how its answer is read."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from types import EllipsisType
from typing import Any, TypeAlias, TypeVar, Unpack

import httpx

from virtface_models.embedding import Embedding
from virtface_models.errors import InvalidRequest
from virtface_models.faces import EmbeddedFace
from virtface_models.options import PairKeywords, PhotoKeywords
from virtface_models.pipeline.compare import Verification
from virtface_service import answers
from virtface_service.client.calls import Call, Listing, without_none
from virtface_service.client.photos import Photo

T = TypeVar("T")
Where: TypeAlias = Mapping[str, str | float | bool] | Sequence[str]
"""`{"site": "berlin"}`, or as in the URL: `["site:berlin"]`."""


def model() -> Call[answers.Model]:
    return Call(_as(answers.Model), "GET", ["model"])


def faces(photo: Photo, *, model: str | None = None, **options: Unpack[PhotoKeywords]) -> Call[list[EmbeddedFace]]:
    """Every face with its embedding, largest first; or the one that `face` chooses."""
    read = _as(lambda **body: list(answers.Embeddings.read(**body).results[0].faces))
    return Call(read, "POST", ["embeddings"], {"model": model, **options}, [("image", photo)])


def verify(
    a: Photo | Embedding,
    b: Photo | Embedding,
    *,
    fmr: float | None = None,
    threshold: float | None = None,
    gallery: str | None = None,
    model: str | None = None,
    **options: Unpack[PairKeywords],
) -> Call[Verification]:
    """Are these the same person? `fmr` is the wanted chance that two different people match.

    A `gallery` lends its pack, and its people as the cohort. `model` is the id or name of a pack in use.
    """
    query = {"fmr": fmr, "threshold": threshold, "gallery": gallery, "model": model, **options}
    return Call(_as(Verification), "POST", ["verify"], query, [("image_a", a), ("image_b", b)])


def put_gallery(
    gallery: str,
    *,
    fmr: float | None = None,
    fpir: float | None = None,
    store_crops: bool | None = None,
    require_liveness: bool | None = None,
    protected: bool | None = None,
    unique: bool | None = None,
    retention_days: int | EllipsisType | None = ...,
    confirm: str | None = None,
) -> Call[answers.Gallery]:
    """Create the gallery if it is new, and change the settings that are given. `retention_days=None` lifts it.

    A change that would erase people or crops raises `ConfirmationNeeded`, unless `confirm` is the gallery's name.
    """
    settings = without_none({"fmr": fmr, "fpir": fpir, "store_crops": store_crops})
    settings |= without_none({"require_liveness": require_liveness, "protected": protected, "unique": unique})
    settings |= _stated(retention_days=retention_days)
    return Call(_as(answers.Gallery), "PUT", ["galleries", gallery], {"confirm": confirm}, fields=settings)


def gallery(gallery: str) -> Call[answers.Gallery]:
    return Call(_as(answers.Gallery), "GET", ["galleries", gallery])


def galleries() -> Listing[answers.Gallery]:
    return Listing(answers.Gallery, ["galleries"])


def delete_gallery(gallery: str) -> Call[None]:
    return _deletion(["galleries", gallery], confirm=gallery)


def review(gallery: str, *, limit: int | None = None, dismissed: bool | None = None) -> Call[answers.Review]:
    """Duplicates, mislabelled and poor faces, at most `limit` of each, and the gallery's own false-match rate."""
    query = {"limit": limit, "dismissed": dismissed}
    return Call(_as(answers.Review), "GET", ["galleries", gallery, "review"], query, slow=True)


def dismiss_finding(gallery: str, finding_id: str) -> Call[None]:
    """Keep a finding out of later reviews."""
    return Call(lambda _: None, "POST", ["galleries", gallery, "review", "dismiss"], fields={"id": finding_id})


def restore_finding(gallery: str, finding_id: str) -> Call[None]:
    """Bring back one of the findings that `review(dismissed=True)` lists."""
    return Call(lambda _: None, "POST", ["galleries", gallery, "review", "restore"], fields={"id": finding_id})


def plan_import(gallery: str, files: list[str], people_list: bytes = b"", **rules: Any) -> Call[answers.ImportPlan]:
    """Whom `virtface enroll` would make of a folder's paths and a list. `rules` are `flat`, `encoding` and `force`."""
    fields = {"files": files, "list": base64.b64encode(people_list).decode() or None, **rules}
    return Call(_as(answers.ImportPlan), "POST", ["galleries", gallery, "imports", "plan"], fields=fields)


def enroll(
    gallery: str,
    person: str,
    *photos: Photo | Embedding,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    expires_at: datetime | str | None = None,
    unique: bool | None = None,
    replace: bool = False,
    force: bool = False,
    **options: Unpack[PhotoKeywords],
) -> Call[answers.Enrolment]:
    """Add all of the photos or none, creating the person if need be. `force` admits a poor or unlike face.

    `unique` raises `DuplicateFace` if the face matches someone else. `replace` erases the person's other faces.
    """
    if not photos:
        raise InvalidRequest("Give at least one photo to enrol.")
    query = {"force": force, "unique": unique, "replace": replace, **options}
    details = without_none({"name": name, "metadata": dict(metadata or {}) or None, "expires_at": _time(expires_at)})
    images = [("image", photo) for photo in photos]
    return Call(_as(answers.Enrolment), "POST", _under(gallery, person, "faces"), query, images, details)


def identify(
    gallery: str,
    photo: Photo | Embedding,
    *frames: Photo,
    top_k: int | None = None,
    fpir: float | None = None,
    threshold: float | None = None,
    where: Where | None = None,
    **options: Unpack[PhotoKeywords],
) -> Call[answers.Identification]:
    """Who is each face? `fpir` is the wanted chance that a stranger matches anyone who passes `where`.

    With further `frames` of the same scene, each person in them gets one answer.
    """
    query = {"top_k": top_k, "fpir": fpir, "threshold": threshold, "where": _conditions(where), **options}
    images = [("image", each) for each in (photo, *frames)]
    return Call(_as(answers.Identification), "POST", ["galleries", gallery, "identify"], query, images)


def verify_person(
    gallery: str,
    person: str,
    photo: Photo | Embedding,
    *frames: Photo,
    fmr: float | None = None,
    threshold: float | None = None,
    **options: Unpack[PhotoKeywords],
) -> Call[Verification]:
    """Is this the enrolled person that they claim to be? Further `frames` of the same scene join in one decision."""
    query = {"fmr": fmr, "threshold": threshold, **options}
    images = [("image", each) for each in (photo, *frames)]
    return Call(_as(Verification), "POST", _under(gallery, person, "verify"), query, images)


def people(gallery: str, *, q: str | None = None, where: Where | None = None) -> Listing[answers.Person]:
    """Everyone, or those whose id or name contains `q` and who pass `where`. Pages are fetched as they are needed."""
    return Listing(answers.Person, ["galleries", gallery, "people"], {"q": q, "where": _conditions(where)})


def person(gallery: str, person: str) -> Call[answers.Person]:
    return Call(_as(answers.Person), "GET", _under(gallery, person))


def update_person(
    gallery: str,
    person: str,
    *,
    name: str | EllipsisType | None = ...,
    metadata: Mapping[str, Any] | None = None,
    expires_at: datetime | str | EllipsisType | None = ...,
) -> Call[answers.Person]:
    """Change what is given. None removes the name or the expiry, and `metadata` replaces all of it."""
    changes: dict[str, Any] = {} if metadata is None else {"metadata": dict(metadata)}
    changes |= _stated(name=name, expires_at=_time(expires_at))
    return Call(_as(answers.Person), "PATCH", _under(gallery, person), fields=changes)


def patch_metadata(gallery: str, person: str, patch: Mapping[str, Any]) -> Call[answers.Person]:
    """Change the keys that are given, and keep the others. None removes its key."""
    return Call(_as(answers.Person), "PATCH", _under(gallery, person, "metadata"), fields=dict(patch))


def merge_person(gallery: str, person: str, into: str, *, force: bool = False) -> Call[answers.Person]:
    """Give the person's faces to `into`, whose name and metadata win. If nobody has that id, this renames them."""
    path = _under(gallery, person, "merge")
    return Call(_as(answers.Person), "POST", path, {"force": force}, fields={"into": into}, idempotent=False)


def similar_people(gallery: str, person: str, *, top_k: int | None = None) -> Call[answers.SimilarPeople]:
    """The other people who look most like this one."""
    return Call(_as(answers.SimilarPeople), "GET", _under(gallery, person, "similar"), {"top_k": top_k})


def export_person(gallery: str, person: str) -> Call[answers.PersonExport]:
    """All that is stored on a person, with embeddings and crops. Its `to_json()` is the document to hand over."""
    return Call(_as(answers.PersonExport), "GET", _under(gallery, person, "export"))


def delete_person(gallery: str, person: str) -> Call[None]:
    return _deletion(_under(gallery, person))


def face_image(gallery: str, person: str, face_id: str) -> Call[bytes]:
    """The stored crop, as an image file's bytes."""
    return Call(lambda response: response.content, "GET", _under(gallery, person, "faces", face_id, "image"))


def delete_face(gallery: str, person: str, face_id: str) -> Call[None]:
    return _deletion(_under(gallery, person, "faces", face_id))


def _under(gallery: str, person: str, *rest: str) -> list[str]:
    return ["galleries", gallery, "people", person, *rest]


def _conditions(where: Where | None) -> list[str] | None:
    if not isinstance(where, Mapping):
        return None if where is None else [where] if isinstance(where, str) else list(where)
    if any(":" in key for key in where):
        raise InvalidRequest("A key of `where` cannot hold a colon, which ends the key.", field="where")
    return [f"{key}:{value if isinstance(value, str) else json.dumps(value)}" for key, value in where.items()]


def _stated(**fields: Any) -> dict[str, Any]:
    """For fields to which None gives a meaning."""
    return {name: value for name, value in fields.items() if value is not ...}


def _time(time: object) -> object:
    return time.isoformat() if isinstance(time, datetime) else time


def _as(answer: Callable[..., T]) -> Callable[[httpx.Response], T]:
    return lambda response: answer(**response.json())


def _deletion(path: list[str], **query: str) -> Call[None]:
    return Call(lambda _: None, "DELETE", path, query, idempotent=False)
