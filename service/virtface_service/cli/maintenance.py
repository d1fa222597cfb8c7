"""`virtface reembed`, `backup` and `restore`. Each may run beside a live server."""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.terminal import note, progress, say, say_json, say_result
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_service.galleries.model_change.reembed import Move

commands = typer.Typer()


@commands.command()
def reembed(
    gallery: Annotated[str | None, typer.Argument(help="Move only this gallery. Default: all.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Switch even so, and DELETE faces that cannot move.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what the move would do to the error rates.")
    ] = False,
    *,
    site: options.Embedders,
    as_json: options.Json = False,
) -> None:
    """Move galleries to --model, from their stored crops. If it is interrupted, run it again and it goes on.

    It first measures both packs on each gallery's own people, and warns if the new one is worse.

    Example: virtface reembed --model runs/mine/pack
    """
    if not site.model:
        raise InvalidRequest("Name the pack to move to with --model.")
    with site.open(upgrade=not dry_run) as deployment, progress("Embedding batches") as advance:
        if not dry_run:
            deployment.erase_expired()
        moves = deployment.reembed(
            gallery, force=force, dry_run=dry_run, progress=advance, on_warning=lambda text: note(f"warning: {text}")
        )
    if as_json:
        say_json({"galleries": [asdict(move) for move in moves], "dry_run": dry_run})
    else:
        for move in moves:
            _show(move, force)
    if dry_run:
        note("This was a dry run, so nothing was changed.")
        return
    if not all(move.switched for move in moves):
        raise InvalidRequest(
            "Some faces cannot move, so their galleries were not switched. Delete those faces and enrol their "
            "photos with `store_crops` on, or pass --force to switch without them."
        )
    if gallery is None and not as_json:
        say("This pack is now this database's default. A running server takes it for new galleries after a restart.")


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The archive to write. An earlier backup of that name is replaced.")],
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Write every gallery, its pack and the keys to one archive, as they are at one moment.

    Example: virtface backup faces.zip
    """
    from virtface_service.backup import save

    # Stopped as by Ctrl-C, it removes its unfinished file.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with site.open() as deployment:
            _report("Wrote", file, save.backup(deployment, file).summary(), as_json)
    finally:
        signal.signal(signal.SIGTERM, earlier)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="An archive from `virtface backup`.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="DELETE galleries that have the name of one in the archive.")
    ] = False,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Check an archive, then add its galleries and keys: all of them, or none.

    Example: virtface restore faces.zip --database-url postgresql://virtface@db/virtface
    """
    from virtface_service.backup import load
    from virtface_service.backup.archive import Archive

    with Archive(file) as archive, site.open() as deployment:
        load.restore(deployment, archive, replace=replace)
    _report("Restored", file, archive.contents.summary(), as_json)


def _show(move: "Move", force: bool) -> None:
    unmeasured = ["The packs cannot be compared here. That takes several people with stored crops."]
    for line in move.comparison.lines() if move.comparison else unmeasured:
        say(f"{move.gallery}: {line}")
    for face in move.stuck:
        fate = "deleted" if move.switched else "would be deleted" if force else "cannot move"
        say(f"{move.gallery}: {fate}: face {face.face_id} of '{face.person}' ({face.reason})")
    if not move.switched:
        say(f"{move.gallery}: stays on {move.from_model}")
    elif move.from_model == move.model:
        say(f"{move.gallery}: is on {move.model} already, and now has this pack's calibration")
    else:
        say(f"{move.gallery}: moved from {move.from_model} to {move.model} (faces embedded: {move.embedded})")


def _report(verb: str, file: Path, counts: dict[str, int], as_json: bool) -> None:
    listed = ", ".join(f"{name} {number}" for name, number in counts.items())
    say_result(as_json, {"file": str(file), **counts}, f"{verb} {file}: {listed}.")
