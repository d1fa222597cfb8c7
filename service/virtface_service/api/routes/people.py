"""The people in a gallery, and their faces."""

from typing import Annotated, Any

from fastapi import Depends, Response

from virtface_models.errors import NotLive
from virtface_models.pipeline.compare import Verification
from virtface_service.answers import Enrolment, Person, PersonExport, PersonPage, SimilarPeople
from virtface_service.api.auth import match_keys
from virtface_service.api.routes import options
from virtface_service.api.routes.contract import Call, Router, file_of, needs
from virtface_service.api.routes.options import FaceId, GalleryName, NoQuery, PersonId, Query
from virtface_service.api.uploads.documents import Changes
from virtface_service.api.uploads.reader import Form, Uploads
from virtface_service.galleries.enrolment.enroller import Terms

router = Router(prefix="/v1/galleries/{gallery}/people", tags=["people"])

_Faces = Annotated[Uploads, Depends(Form(repeatable=True, embeddings=True, stored=True))]
_Probe = Annotated[Uploads, Depends(Form(repeatable=True, embeddings=True))]
_Changes = Annotated[dict[str, Any], Depends(Changes(options.PersonChanges))]
_Patch = Annotated[dict[str, Any], Depends(Changes(options.MetadataPatch))]
_Target = Annotated[dict[str, Any], Depends(Changes(options.MergeTarget))]
_ONE_FACE_ERRORS = ("not_found", "model_mismatch", "no_face", "multiple_faces", "not_live")
_ENROLMENT_ERRORS = (*_ONE_FACE_ERRORS, "poor_quality", "duplicate_face", "different_person")


@router.post("/{person}/faces", status_code=201, **needs("write", *_ENROLMENT_ERRORS))
async def enroll(
    gallery: GalleryName, person: PersonId, query: Query[options.EnrolOptions], faces: _Faces, call: Call
) -> Enrolment:
    """Add faces to a person, who is created if new: all of them or none. A retry is safe, and gets the same ids."""
    sources, admin = faces.sources(), call.caller.scope == "admin"
    terms = Terms(faces.details, admin=admin, no_liveness=query.liveness is False, **query.others())
    try:
        answer = await call.enrol(call.deployment.enroller.enroll, gallery, person, sources, query.photo(), terms)
    except NotLive:
        call.decisions.checked_liveness(False)
        raise
    call.decisions.count((face for face in answer.faces if face.created), answer.flags)
    return answer


@router.post("/{person}/verify", **needs("match", *_ONE_FACE_ERRORS))
async def verify_person(
    gallery: GalleryName, person: PersonId, query: Query[options.ClaimOptions], probes: _Probe, call: Call
) -> Verification:
    """Does a photo, or a burst of up to 30 frames, show this person? `face_a` is its face, and `face_b` is null."""
    verify, source = call.deployment.matcher.verify, probes.probe()
    answer = await call.match(verify, gallery, person, source, query.photo(), **query.others())
    call.decisions.verified(answer, gallery, person)
    return match_keys.verification(answer, of_pair=False) if call.caller.scope == "match" else answer


@router.get("", **needs("read", "not_found"))
async def list_people(gallery: GalleryName, query: Query[options.PeopleOptions], call: Call) -> PersonPage:
    """A page of the gallery's people."""
    return await call.read(call.deployment.people.page, gallery, **dict(query))


@router.get("/{person}", **needs("read", "not_found"))
async def get_person(gallery: GalleryName, person: PersonId, call: Call) -> Person:
    """A person's name, metadata and faces."""
    return await call.read(call.deployment.people.get, gallery, person)


@router.patch("/{person}", **needs("write", "not_found"))
async def update_person(gallery: GalleryName, person: PersonId, _: NoQuery, changes: _Changes, call: Call) -> Person:
    """Change a person's name, metadata or expiry."""
    return await call.write(call.deployment.people.update, gallery, person, changes)


@router.patch("/{person}/metadata", **needs("write", "not_found"))
async def patch_metadata(gallery: GalleryName, person: PersonId, _: NoQuery, patch: _Patch, call: Call) -> Person:
    """Change some keys of a person's metadata, and keep the others."""
    return await call.write(call.deployment.people.patch_metadata, gallery, person, patch)


@router.post("/{person}/merge", **needs("write", "not_found", "model_mismatch", "different_person"))
async def merge_person(
    gallery: GalleryName, person: PersonId, query: Query[options.MergeOptions], target: _Target, call: Call
) -> Person:
    """Merge this person into another, or rename them. The target's name and metadata win, and the earlier expiry."""
    merge, admin = call.deployment.people.merge, call.caller.scope == "admin"
    return await call.write(merge, gallery, person, target["into"], force=query.force, admin=admin)


@router.get("/{person}/export", **needs("admin", "not_found"))
async def export_person(gallery: GalleryName, person: PersonId, _: NoQuery, call: Call) -> PersonExport:
    """All that is stored on a person, with embeddings and crops."""
    return await call.read(call.deployment.people.export, gallery, person)


@router.get("/{person}/similar", **needs("read", "not_found", "model_mismatch"))
async def similar_people(
    gallery: GalleryName, person: PersonId, query: Query[options.SimilarOptions], call: Call
) -> SimilarPeople:
    """The other people who look most like this one."""
    return await call.read(call.deployment.people.similar, gallery, person, **dict(query))


@router.delete("/{person}", status_code=204, **needs("write", "not_found"))
async def delete_person(gallery: GalleryName, person: PersonId, _: NoQuery, call: Call) -> None:
    """Erase a person and all their faces."""
    await call.write(call.deployment.people.delete, gallery, person)


@router.get(
    "/{person}/faces/{id}/image", response_class=Response, **needs("read", "not_found", answers=file_of("image/*"))
)
async def get_face_image(gallery: GalleryName, person: PersonId, face_id: FaceId, call: Call) -> Response:
    """The stored crop. A face has none if it came as an embedding, or if its gallery stores no crops."""
    image, media_type = await call.read(call.deployment.people.face_image, gallery, person, face_id)
    return Response(image, media_type=media_type)


@router.delete("/{person}/faces/{id}", status_code=204, **needs("write", "not_found"))
async def delete_face(gallery: GalleryName, person: PersonId, face_id: FaceId, _: NoQuery, call: Call) -> None:
    """Erase one face."""
    await call.write(call.deployment.people.delete_face, gallery, person, face_id)
