"""Reviewing a gallery."""

from typing import Annotated, Any

from fastapi import Depends, Response
from pydantic import ConfigDict, Field

from virtface_service.answers import Review
from virtface_service.api.routes.contract import Call, Router, needs
from virtface_service.api.routes.options import GalleryName, NoQuery, Options, Query
from virtface_service.api.uploads.documents import Changes
from virtface_service.galleries.base.validation import LONGEST_PAGE

router = Router(prefix="/v1/galleries/{gallery}/review", tags=["galleries"])


class ReviewOptions(Options):
    limit: int = Field(100, ge=1, le=LONGEST_PAGE, description="The most findings of each kind to list.")
    dismissed: bool = Field(False, description="List the findings that were dismissed, in place of the others.")


class Dismissal(Options):
    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "poor-5d1c09a37be2-17"}]})

    id: str = Field(description="A finding's, as the review gave it.")


_Dismissal = Annotated[dict[str, Any], Depends(Changes(Dismissal))]


@router.get("", **needs("read", "not_found", "model_mismatch"))
async def review_gallery(gallery: GalleryName, options: Query[ReviewOptions], call: Call) -> Review:
    """Find duplicates, mislabelled and poor faces, and measure the false-match rate. It may take a minute or more."""
    # Like a batch of photos it takes its turns on the photo threads, and it must not hold one of the readers'.
    return await call.enrol(call.deployment.reviewer.review, gallery, **dict(options))


@router.post("/dismiss", status_code=204, response_class=Response, **needs("write", "not_found"))
async def dismiss_finding(gallery: GalleryName, _: NoQuery, dismissal: _Dismissal, call: Call) -> None:
    """Keep a finding out of later reviews. Repeating it changes nothing."""
    await call.write(call.deployment.reviewer.dismiss, gallery, dismissal["id"])


@router.post("/restore", status_code=204, response_class=Response, **needs("write", "not_found"))
async def restore_finding(gallery: GalleryName, _: NoQuery, dismissal: _Dismissal, call: Call) -> None:
    """Bring a dismissed finding back into reviews. Repeating it changes nothing."""
    await call.write(call.deployment.reviewer.dismiss, gallery, dismissal["id"], undo=True)
