"""Galleries, and searching or reviewing one."""

from typing import Annotated, Any

from fastapi import Depends, Response

from virtface_service.answers import Gallery, GalleryPage, Identification, ImportPlan, Review
from virtface_service.api.auth import match_keys
from virtface_service.api.routes import options
from virtface_service.api.routes.contract import Call, Router, needs
from virtface_service.api.routes.options import GalleryName, NoQuery, Query
from virtface_service.api.uploads.documents import Changes
from virtface_service.api.uploads.reader import Form, Uploads
from virtface_service.galleries.importing.plan import preview

router = Router(prefix="/v1/galleries", tags=["galleries"])

_Folder = Annotated[dict[str, Any], Depends(Changes(options.Folder, mib=8))]
_Settings = Annotated[dict[str, Any], Depends(Changes(options.GallerySettings))]
_Dismissal = Annotated[dict[str, Any], Depends(Changes(options.Dismissal))]
_Probe = Annotated[Uploads, Depends(Form(repeatable=True, embeddings=True))]
_ERRORS = ("not_found", "confirmation_needed")
_Confirm = Query[options.ConfirmOptions]


@router.get("", **needs("read"))
async def list_galleries(query: Query[options.PageOptions], call: Call) -> GalleryPage:
    """A page of galleries. A key that is bound to one sees only that one."""
    return await call.read(call.deployment.galleries.page, only=call.caller.gallery, **dict(query))


@router.put("/{gallery}", **needs("write", *_ERRORS, "model_mismatch", answers={201: {"model": Gallery}}))
async def put_gallery(gallery: GalleryName, sure: _Confirm, body: _Settings, call: Call, response: Response) -> Gallery:
    """Create a gallery (201) or change its settings (200). Repeating it changes nothing."""
    answer, created = await call.write(
        call.deployment.galleries.put, gallery, body, admin=call.caller.scope == "admin", confirm=sure.confirm
    )
    response.status_code = 201 if created else 200
    return answer


@router.get("/{gallery}", **needs("read", "not_found", "model_mismatch"))
async def get_gallery(gallery: GalleryName, call: Call) -> Gallery:
    """A gallery's size and settings, and what its present threshold costs in misses."""
    return await call.read(call.deployment.galleries.get, gallery)


@router.delete("/{gallery}", status_code=204, **needs("admin", *_ERRORS, "protected"))
async def delete_gallery(gallery: GalleryName, sure: _Confirm, call: Call) -> None:
    """Erase a gallery and everyone in it."""
    await call.write(call.deployment.galleries.delete, gallery, confirm=sure.confirm)


@router.post("/{gallery}/identify", **needs("match", "not_found", "model_mismatch", "multiple_faces", "not_live"))
async def identify(
    gallery: GalleryName, query: Query[options.IdentifyOptions], probes: _Probe, call: Call
) -> Identification:
    """Name each person in a photo, or in a burst of up to 30 frames, or mark them as a stranger."""
    source = probes.probe()
    answer = await call.match(call.deployment.matcher.identify, gallery, source, query.photo(), **query.others())
    call.decisions.identified(answer, gallery)
    return match_keys.identification(answer) if call.caller.scope == "match" else answer


@router.post("/{gallery}/imports/plan", **needs("write"))
async def plan_import(gallery: GalleryName, _: NoQuery, folder: _Folder, call: Call) -> ImportPlan:
    """Whom `virtface enroll` would make of these file names and this list. It sees no photo, and stores nothing."""
    return await call.enrol(preview, call.deployment.people, gallery, **dict(options.Folder(**folder)))


@router.get("/{gallery}/review", **needs("read", "not_found", "model_mismatch"))
async def review_gallery(gallery: GalleryName, query: Query[options.ReviewOptions], call: Call) -> Review:
    """Find duplicates, mislabelled and poor faces, and measure the false-match rate. It may take a minute or more."""
    # Like a batch of photos it takes its turns on the photo threads, and it must not hold one of the readers'.
    return await call.enrol(call.deployment.reviewer.review, gallery, **dict(query))


@router.post("/{gallery}/review/dismiss", status_code=204, **needs("write", "not_found"))
async def dismiss_finding(gallery: GalleryName, _: NoQuery, dismissal: _Dismissal, call: Call) -> None:
    """Keep a finding out of later reviews. Repeating it changes nothing."""
    await call.write(call.deployment.reviewer.dismiss, gallery, dismissal["id"])


@router.post("/{gallery}/review/restore", status_code=204, **needs("write", "not_found"))
async def restore_finding(gallery: GalleryName, _: NoQuery, dismissal: _Dismissal, call: Call) -> None:
    """Bring a dismissed finding back into reviews. Repeating it changes nothing."""
    await call.write(call.deployment.reviewer.dismiss, gallery, dismissal["id"], undo=True)
