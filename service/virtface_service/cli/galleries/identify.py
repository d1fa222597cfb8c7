"""`virtface identify`. It may run beside a live server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest, ModelMismatch, NotFound, Unavailable, VirtfaceError
from virtface_models.terminal import note, say, say_json
from virtface_service.cli import options
from virtface_service.galleries import MOST_CANDIDATES

if TYPE_CHECKING:
    from virtface_service.answers import Identification

commands = typer.Typer()


@commands.command()
def identify(
    gallery: Annotated[str, typer.Argument(help="The gallery to search.")],
    photos: Annotated[list[Path], typer.Argument(metavar="PHOTO...", help="Photos, or folders of them.")],
    top_k: Annotated[
        int, typer.Option("--top-k", min=1, max=MOST_CANDIDATES, help="How many candidates --json lists.")
    ] = 5,
    fpir: options.Fpir = None,
    threshold: options.Threshold = None,
    where: options.Where = None,
    *,
    photo: options.Photo,
    site: options.Engines,
    as_json: options.Json = False,
) -> None:
    """Name every face in each photo. --json prints one line a photo. Exits 2 if any photo could not be read.

    Example: virtface identify staff door.jpg
    """
    from virtface_models.labelled.bulk import each_result
    from virtface_models.labelled.folders import photo_files
    from virtface_service.galleries.importing.sources import read_photo

    files, failed = photo_files(photos), False
    if not files:
        raise InvalidRequest("There is no file in the folders given.")
    with site.open() as deployment:
        deployment.galleries.get(gallery)

        def identified(path: Path) -> "Identification":
            return deployment.matcher.identify(
                gallery, read_photo(path), photo, top_k=top_k, fpir=fpir, threshold=threshold, where=where or []
            )

        for path, result in each_result(identified, files):
            if isinstance(result, InvalidRequest | ModelMismatch | NotFound | Unavailable):
                raise result
            if isinstance(result, VirtfaceError):
                failed = True
                note(f"error: {path}: {result.detail}")
                if as_json:
                    say_json({"path": str(path), "error": {"code": result.code, "detail": result.detail}})
            elif as_json:
                say_json({"path": str(path), **result.to_json()})
            else:
                _show(path, result)
    if failed:
        raise typer.Exit(2)


def _show(path: Path, result: "Identification") -> None:
    if not result.faces:
        say(f"{path}: no face")
    for found in result.faces:
        where = f" at ({found.box.x:.0f}, {found.box.y:.0f})" if found.box and len(result.faces) > 1 else ""
        best = f"similarity {found.candidates[0].similarity:.3f}, " if found.candidates else ""
        who = found.match.person if found.match else "no match"
        say(f"{path}{where}: {who} ({best}threshold {found.threshold:.3f})")
        for flag in (*(found.quality.flags if found.quality else ()), *found.flags):
            note(f"warning: {path}{where}: {flag.detail}")
