"""Flags that several commands share. One parameter of a command may stand for a whole group of them."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from virtface_models.errors import ConfirmationNeeded, InvalidRequest, NotFound
from virtface_models.options import FaceChoice, PhotoOptions, Search
from virtface_models.terminal import note
from virtface_service.data_folder import database_file

if TYPE_CHECKING:
    from virtface_models.packs.pack import Pack
    from virtface_service.deployment import Deployment

T = TypeVar("T")
PACK_HELP = "A pack's name or id (see `virtface models list`), folder or zip, or hf://OWNER/REPO."
Gallery = Annotated[str, typer.Argument(help="The gallery's name.")]
Model = Annotated[str | None, typer.Option(envvar="VIRTFACE_MODEL", help=PACK_HELP)]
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
NoLiveness = Annotated[
    bool, typer.Option("--no-liveness", help="Enrol unchecked in a gallery with `unique` and `require_liveness`.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Go on without asking, even if people or crops are ERASED.")]
Where = Annotated[
    list[str] | None, typer.Option(help="KEY:VALUE. Keep people whose metadata has this value. Repeatable.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@dataclass(frozen=True)
class Group:
    """The flags are the parameters of `make`, and the command is given what that returns."""

    make: Callable[..., Any]
    without: tuple[str, ...] = ()

    def flags(self) -> list[inspect.Parameter]:
        return [flag for flag in inspect.signature(self.make).parameters.values() if flag.name not in self.without]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Expands parameters like `Annotated[PhotoOptions, Group(make)]`."""
    groups, flags = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        mark = getattr(parameter.annotation, "__metadata__", [None])[-1]
        if isinstance(mark, Group):
            groups[name] = mark
        flags += groups[name].flags() if name in groups else [parameter]

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group.make(**{flag.name: given.pop(flag.name) for flag in group.flags()})
        command(**given)

    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    run.__signature__ = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])  # type: ignore[attr-defined]
    return run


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

    @property
    def exists(self) -> bool:
        return bool(self.database_url) or database_file(self.data_dir).is_file()

    def pack(self, model: str) -> "Pack":
        """For work without a gallery. The database is opened only for what is no pack by itself."""
        from virtface_models.packs.catalog import load_pack

        try:
            return load_pack(model)
        except NotFound:
            if not self.exists:
                raise
        with replace(self, model=model).open(upgrade=False) as deployment:
            return deployment.packs.own()[0]


Photo = Annotated[PhotoOptions, Group(_photo_options)]
UncheckedPhoto = Annotated[PhotoOptions, Group(_photo_options, without=("liveness",))]
BothPhotos = Annotated[PhotoOptions, Group(_photo_options, without=("face", "face_at", "aligned", "liveness"))]
Engines = Annotated[Site, Group(Site)]
Embedders = Annotated[Site, Group(Site, without=("liveness_threshold",))]
Packs = Annotated[Site, Group(Site, without=("device", "liveness_threshold"))]
Records = Annotated[Site, Group(Site, without=("model", "device", "liveness_threshold"))]


def csv_report(path: Path | None, flag: str, columns: Sequence[str]) -> Callable[[Iterable[Sequence[Any]]], None]:
    """Gives its writer. Call it before the work, so that a slip neither wastes that nor overwrites another file."""
    from virtface_models.labelled.spreadsheets import csv_bytes

    if path and (path.suffix.lower() != ".csv" or path.is_dir()):
        raise InvalidRequest(f"{flag} must name a .csv file, and {path} is none.")
    if path and path.is_file() and (held := path.read_bytes()) and not held.startswith(csv_bytes(columns, ())):
        raise InvalidRequest(f"{flag} would overwrite {path}, which is no earlier report. Name another file.")

    def write(rows: Iterable[Sequence[Any]]) -> None:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(csv_bytes(columns, rows))

    return write


def confirmed(yes: bool, work: Callable[[bool], T]) -> T:
    """`work` is told whether its losses are confirmed. Without --yes, someone at a terminal is asked."""
    try:
        return work(yes)
    except ConfirmationNeeded as error:
        if not (sys.stdin and sys.stdin.isatty()):
            raise
        note(error.detail)
        if not typer.confirm("Go on now?", err=True):
            raise typer.Exit(2) from None
    return work(True)
