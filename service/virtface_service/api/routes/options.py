"""What each route can be told. An unknown option is refused: a misspelt `threshold` must not pass for the default."""

from base64 import b64decode
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fastapi import Depends, Path, Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel

from virtface_models.errors import InvalidRequest
from virtface_models.limits import LONGEST_SIDE
from virtface_models.options import FaceChoice, PhotoOptions, Search
from virtface_service.api.problems import validated
from virtface_service.galleries import MOST_CANDIDATES
from virtface_service.galleries.base.validation import LONGEST_PAGE, LONGEST_RETENTION

GalleryName = Annotated[str, Path(description="The gallery's name.", examples=["staff"])]
PersonId = Annotated[
    str, Path(description="An id of your choice: up to 200 characters, not `.` or `..`, with no `/`.", examples=["ada"])
]
FaceId = Annotated[str, Path(alias="id", description="The face's id, as enrolment gave it.")]
_Base64 = Annotated[str, AfterValidator(lambda text: b64decode(text))]

Fmr = Annotated[
    float | None, Field(gt=0, lt=1, description="The wanted chance that two different people match. Default 1e-4.")
]
Fpir = Annotated[
    float | None, Field(gt=0, lt=1, description="The wanted chance that a stranger matches anyone. Default 0.01.")
]
Threshold = Annotated[float | None, Field(ge=-1, le=1, description="A cosine that overrides every rate.")]
Choice = Annotated[FaceChoice, Field(description="Which of several faces to use; `only` refuses a second one.")]
OneOrAll = Annotated[FaceChoice | None, Field(description="Use only this face, chosen as in verify. Default: all.")]
Where = Annotated[
    list[str], Field(description="`key:value`. Keep people whose metadata has this value, as text. Repeatable.")
]
TopK = Annotated[int, Field(ge=1, le=MOST_CANDIDATES, description="How many distinct people to list as candidates.")]
Model = Annotated[str | None, Field(description="The id or name of a pack in use. Default: the service's own.")]
Crops = Annotated[bool, Field(description="Add each face's aligned `crop`, as a data: URL.")]


async def _no_query(request: Request) -> None:
    if request.query_params:
        raise InvalidRequest("This route takes no query parameters. What it changes goes in a JSON body.")


NoQuery = Annotated[None, Depends(_no_query)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class QueryReader:
    """A dependency. FastAPI's `Query()` inspects each field on each request, which takes far longer."""

    shape: type[Options]

    async def __call__(self, request: Request) -> Options:
        query = request.query_params
        repeated = {"where": query.getlist("where")} if "where" in query else {}
        return validated(self.shape, {**query, **repeated}, "query")

    def openapi(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
            for name, schema in self.shape.model_json_schema()["properties"].items()
        ]


if TYPE_CHECKING:
    _Shape = TypeVar("_Shape", bound=Options)
    Query = Annotated[_Shape, QueryReader]
else:

    class Query:
        def __class_getitem__(cls, shape: type[Options]) -> object:
            return Annotated[shape, Depends(QueryReader(shape))]


_OF_PHOTOS = {field.name + side for field in fields(PhotoOptions) for side in ("", "_a", "_b")}


class _PhotoOptions(Options):
    aligned: bool = Field(False, description="The image is a ready crop: skip detection.")
    liveness: bool = Field(False, description="Check that the face is live, and no print or screen.")
    search: Search = Field("thorough", description="`quick` makes one upright pass, for a camera's frames.")
    min_face: int | None = Field(None, ge=0, le=LONGEST_SIDE, description="Ignore faces under this many pixels wide.")
    face_at: str | None = Field(None, description="`x,y`, in the pixels of `box`. Use the face nearest that point.")

    def photo(self) -> PhotoOptions:
        return PhotoOptions.of(**self.model_dump(include=_OF_PHOTOS))

    def others(self) -> dict[str, Any]:
        """Those that are not about reading the photo."""
        return self.model_dump(exclude=_OF_PHOTOS)


class EmbedOptions(_PhotoOptions):
    model: Model = None
    face: OneOrAll = None
    crops: Crops = False


class ClaimOptions(_PhotoOptions):
    fmr: Fmr = None
    threshold: Threshold = None
    face: Choice = "dominant"
    crops: Crops = False


class PairOptions(ClaimOptions):
    face_a: FaceChoice | None = Field(None, description="As `face`, for `image_a` alone.")
    face_b: FaceChoice | None = Field(None, description="As `face`, for `image_b` alone.")
    face_at_a: str | None = Field(None, description="As `face_at`, for `image_a` alone.")
    face_at_b: str | None = Field(None, description="As `face_at`, for `image_b` alone.")
    aligned_a: bool | None = Field(None, description="As `aligned`, for `image_a` alone.")
    aligned_b: bool | None = Field(None, description="As `aligned`, for `image_b` alone.")
    liveness_a: bool | None = Field(None, description="As `liveness`, for `image_a` alone.")
    liveness_b: bool | None = Field(None, description="As `liveness`, for `image_b` alone.")
    gallery: str | None = Field(
        None, description="Judge with this gallery's pack, its `fmr` and its people as the cohort."
    )
    model: Model = None

    def pair(self) -> tuple[PhotoOptions, PhotoOptions]:
        return PhotoOptions.of_pair(**self.model_dump(include=_OF_PHOTOS))


class IdentifyOptions(_PhotoOptions):
    top_k: TopK = 5
    fpir: Fpir = None
    threshold: Threshold = None
    where: Where = []
    face: OneOrAll = None
    crops: Crops = False


class EnrolOptions(_PhotoOptions):
    face: Choice = "dominant"
    liveness: bool | None = Field(  # type: ignore[assignment]
        None, description="Check that the face is live. Default: if the gallery has `unique` and `require_liveness`."
    )
    force: bool = Field(False, description="Enrol a face even if it is poor, or unlike this person's others.")
    unique: bool | None = Field(None, description="Refuse a face that matches someone else. Default: the gallery's.")
    replace: bool = Field(False, description="Erase the person's other faces, in the same transaction.")


class MergeOptions(Options):
    force: bool = Field(False, description="Merge even if the faces are clearly of two people.")


class ConfirmOptions(Options):
    confirm: str | None = Field(None, description="The gallery's name, where people or their crops would be erased.")


class PreviewOptions(Options):
    size: int = Field(1280, ge=16, le=4096, description="The longest side, in pixels.")


class PageOptions(Options):
    limit: int = Field(100, ge=1, le=LONGEST_PAGE, description="The most items on the page.")
    cursor: str | None = Field(None, description="The previous page's `next_cursor`.")


class PeopleOptions(PageOptions):
    q: str | None = Field(None, description="Keep people whose id or name holds this, whatever the case and accents.")
    where: Where = []


class SimilarOptions(Options):
    top_k: TopK = 5


class ReviewOptions(Options):
    limit: int = Field(100, ge=1, le=LONGEST_PAGE, description="The most findings of each kind to list.")
    dismissed: bool = Field(False, description="List the findings that were dismissed, in place of the others.")


class Dismissal(Options, json_schema_extra={"examples": [{"id": "poor-5d1c09a37be2-17"}]}):
    id: str = Field(description="A finding's, as the review gave it.")


class GallerySettings(Options, json_schema_extra={"examples": [{"fpir": 0.01, "store_crops": True}]}):
    """Fields left out stay as they are. A null rate returns to its default."""

    fmr: Fmr = None
    fpir: Fpir = None
    store_crops: bool = Field(True, description="Keep crops, which a new model needs. False erases them.")
    require_liveness: bool = Field(
        False, description="Identify and a person's verify always check liveness. Only an `admin` key turns it off."
    )
    protected: bool = Field(False, description="Refuse to delete the gallery. Only an `admin` key turns it off.")
    unique: bool = Field(
        False, description="Refuse a face that matches someone else. Only an `admin` key turns it off."
    )
    retention_days: int | None = Field(
        None,
        ge=1,
        le=LONGEST_RETENTION,
        description="Erase people this long after their latest enrolment. Needs `admin`.",
    )


class PersonChanges(Options, json_schema_extra={"examples": [{"name": "Ada", "metadata": {"floor": 3}}]}):
    """Fields left out stay as they are."""

    name: str | None = Field(None, description="A label, which unlike the id may change.")
    metadata: dict[str, Any] | None = Field(None, description="Any JSON object. It replaces the old one whole.")
    expires_at: str | None = Field(
        None,
        description="From then on they never match, and are erased. Null for never.",
        json_schema_extra={"format": "date-time"},
    )


class MetadataPatch(RootModel[dict[str, Any]], json_schema_extra={"examples": [{"floor": 4, "desk": None}]}):
    """A JSON merge patch (RFC 7396): a null removes its key, and keys that are left out stay."""


class Folder(Options, json_schema_extra={"examples": [{"files": ["ada/1.jpg", "bob/1.jpg"]}]}):
    files: list[Annotated[str, Field(max_length=4096)]] = Field(description="Paths within the folder, with `/`.")
    folder: str = Field("The folder", max_length=255, description="What to call it in errors.")
    people_list: _Base64 | None = Field(None, alias="list", description="A CSV file, as base64.")
    list_name: str = Field("The list", max_length=255, description="A file of this name is no photo.")
    flat: bool = Field(False, description="Each file's name is the person.")
    encoding: str | None = Field(None, description="The list's, if it is not Unicode or Windows-1252.")
    force: bool = Field(False, description="Accept ids that seem to have lost their leading zeros.")


class MergeTarget(Options, json_schema_extra={"examples": [{"into": "ada-lovelace"}]}):
    into: str = Field(description="The id that stays. If nobody has it, the person is renamed.")
