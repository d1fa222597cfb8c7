"""Flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.options import FaceChoice, PhotoOptions, Search
from virtface_service.cli.flag_groups import Group

if TYPE_CHECKING:
    from virtface_service.deployment import Deployment

Gallery = Annotated[str, typer.Argument(help="The gallery's name.")]
Model = Annotated[
    str | None, typer.Option(envvar="VIRTFACE_MODEL", help="A pack's name (see `virtface models list`) or folder.")
]
Device = Annotated[str, typer.Option(envvar="VIRTFACE_DEVICE", help="cpu or cuda.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        envvar="VIRTFACE_DATA_DIR", help="Where galleries and their packs are kept. Default: ~/.local/share/virtface."
    ),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        envvar="VIRTFACE_DATABASE_URL", help="postgresql://user:password@host/name. Default: SQLite in the data folder."
    ),
]
Fmr = Annotated[float | None, typer.Option(help="The wanted chance that two different people match.")]
Fpir = Annotated[float | None, typer.Option(help="The wanted chance that a stranger matches anyone.")]
Threshold = Annotated[float | None, typer.Option(help="A cosine to use in place of an error rate.")]
Aligned = Annotated[bool, typer.Option("--aligned", help="The images are ready crops: skip detection.")]
LivenessThreshold = Annotated[
    float,
    typer.Option(
        envvar="VIRTFACE_LIVENESS_THRESHOLD", help="The score that a face must reach to be live, where that is checked."
    ),
]
LIVENESS_THRESHOLD = 0.5  # The engine's default, which cannot be imported without NumPy.
Unique = Annotated[
    bool | None,
    typer.Option("--unique/--no-unique", help="Refuse a face that matches someone else. Default: the gallery's."),
]
Replace = Annotated[bool, typer.Option("--replace", help="ERASE each given person's other faces.")]
Where = Annotated[
    list[str] | None, typer.Option(help="KEY:VALUE. Keep people whose metadata has this value. Repeatable.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _photo_options(
    face: Annotated[
        FaceChoice | None,
        typer.Option(help="Take this one face of each photo. Default: all, or the dominant one in enrolling."),
    ] = None,
    face_at: Annotated[str | None, typer.Option(help="X,Y in pixels. Take the face nearest that point.")] = None,
    aligned: Aligned = False,
    search: Annotated[Search, typer.Option(help="quick looks once, upright: for a camera feed.")] = "thorough",
    min_face: Annotated[int | None, typer.Option(min=0, help="Ignore faces under this many pixels wide.")] = None,
    liveness: Annotated[bool, typer.Option("--liveness", help="Check that each face is no print or screen.")] = False,
) -> PhotoOptions:
    return PhotoOptions.of(**locals())


@dataclass(frozen=True)
class Site:
    """The flags that say which deployment is meant."""

    model: Model = None
    device: Device = "cpu"
    liveness_threshold: LivenessThreshold = LIVENESS_THRESHOLD
    data_dir: DataDir = None
    database_url: DatabaseUrl = None

    def open(self, *, upgrade: bool = True) -> "Deployment":
        from virtface_service.deployment import Deployment

        return Deployment(**vars(self), upgrade=upgrade)


Photo = Annotated[PhotoOptions, Group(_photo_options)]
UncheckedPhoto = Annotated[PhotoOptions, Group(_photo_options, without=("liveness",))]
BothPhotos = Annotated[PhotoOptions, Group(_photo_options, without=("face", "face_at", "aligned", "liveness"))]
Engines = Annotated[Site, Group(Site)]
Embedders = Annotated[Site, Group(Site, without=("liveness_threshold",))]
Packs = Annotated[Site, Group(Site, without=("device", "liveness_threshold"))]
Records = Annotated[Site, Group(Site, without=("model", "device", "liveness_threshold"))]


def check_csv(path: Path | None, flag: str) -> None:
    """Before the work, so that a slip neither wastes it nor overwrites a photo."""
    if path and (path.suffix.lower() != ".csv" or path.is_dir()):
        raise InvalidRequest(f"{flag} must name a .csv file, and {path} is none.")
