"""Planning an import, whose photos then go to the route that enrols."""

from base64 import b64decode
from typing import Annotated, Any

from fastapi import Depends
from pydantic import AfterValidator, ConfigDict, Field

from virtface_service.answers import ImportPlan
from virtface_service.api.routes.contract import Call, Router, needs
from virtface_service.api.routes.options import GalleryName, NoQuery, Options
from virtface_service.api.uploads.documents import Changes
from virtface_service.galleries.importing.preview import preview

router = Router(prefix="/v1/galleries/{gallery}/imports", tags=["people"])

_Base64 = Annotated[str, AfterValidator(lambda text: b64decode(text))]


class Folder(Options):
    model_config = ConfigDict(json_schema_extra={"examples": [{"files": ["ada/1.jpg", "bob/1.jpg"]}]})

    files: list[Annotated[str, Field(max_length=4096)]] = Field(description="Paths within the folder, with `/`.")
    folder: str = Field("The folder", max_length=255, description="What to call it in errors.")
    people_list: _Base64 | None = Field(None, alias="list", description="A CSV file, as base64.")
    list_name: str = Field("The list", max_length=255, description="A file of this name is no photo.")
    flat: bool = Field(False, description="Each file's name is the person.")
    encoding: str | None = Field(None, description="The list's, if it is not Unicode or Windows-1252.")
    force: bool = Field(False, description="Accept ids that seem to have lost their leading zeros.")


_Folder = Annotated[dict[str, Any], Depends(Changes(Folder, mib=8))]


@router.post("/plan", **needs("write"))
async def plan_import(gallery: GalleryName, _: NoQuery, folder: _Folder, call: Call) -> ImportPlan:
    """Whom `virtface enroll` would make of these file names and this list. It sees no photo, and stores nothing."""
    return await call.enrol(preview, call.deployment.people, gallery, **dict(Folder(**folder)))
