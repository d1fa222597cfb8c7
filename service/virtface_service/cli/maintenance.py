"""`virtface reembed`, `backup` and `restore`. Each may run beside a live server."""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import ConfirmationNeeded, InvalidRequest
from virtface_models.terminal import note, progress, say, say_json, say_result
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_service.backup.load import Change
    from virtface_service.galleries.model_change.reembed import Move

commands = typer.Typer()


@commands.command()
def reembed(
    gallery: Annotated[str | None, typer.Argument(help="Move only this gallery. Default: all.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Take a worse pack too, and DELETE stuck faces.")] = False,
    drop: Annotated[bool, typer.Option("--drop-calibration", help="Take a shipped pack's own curves.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what the move would do to the error rates.")
    ] = False,
    *,
    site: options.Embedders,
    as_json: options.Json = False,
) -> None:
    """Move galleries to --model, from their stored crops. If it is interrupted, run it again and it goes on.

    It first measures both packs on each gallery's own people, and stops if the new one is worse.

    Example: virtface reembed --model runs/mine/pack
    """
    if not site.model:
        raise InvalidRequest("Name the pack to move to with --model.")
    with site.open(upgrade=not dry_run) as deployment, progress("Embedding batches") as advance:
        if not dry_run:
            deployment.erase_expired()
        moves = deployment.reembed(gallery, force=force, drop_calibration=drop, dry_run=dry_run, progress=advance)
    if as_json:
        say_json({"galleries": [asdict(move) for move in moves], "dry_run": dry_run})
    else:
        for move in moves:
            _show(move, force)
    if dry_run:
        note("This was a dry run, so nothing was changed.")
        return
    if any(move.worse and not move.switched for move in moves):
        stuck = sum(len(move.stuck) for move in moves if not move.switched)
        cure = "--force moves them" + f", and also DELETES the faces listed as unable to move: {stuck}" * bool(stuck)
        raise InvalidRequest(f"The new pack is worse on some galleries, which were not switched. {cure}.")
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
    yes: options.Yes = False,
    *,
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
            contents = options.confirmed(yes, lambda sure: save.backup(deployment, file, confirmed=sure))
        _report("Wrote", file, contents.summary(), as_json)
    finally:
        signal.signal(signal.SIGTERM, earlier)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="An archive from `virtface backup`.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="DELETE galleries that have the name of one in the archive.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say who would be lost or come back.")] = False,
    yes: options.Yes = False,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Check an archive, then add its galleries and keys: all of them, or none.

    Example: virtface restore faces.zip --database-url postgresql://virtface@db/virtface
    """
    from virtface_service.backup import load
    from virtface_service.backup.archive import Archive

    with Archive(file) as archive, site.open(upgrade=not dry_run) as deployment:
        with deployment.database.reading() as connection:
            changes = [load.preview(connection, archive, each) for each in archive.contents.galleries]
        replaced = [change for change in changes if change.replaces and (replace or dry_run)]
        for line in (line for change in replaced for line in _replacement(change)):
            (note if as_json else say)(line)

        def work(sure: bool) -> None:
            if replaced and not sure:
                detail = "--replace would make these changes, so nothing was restored. To go on, give --yes."
                raise ConfirmationNeeded(detail, people=sum(len(each.lost) for each in replaced))
            load.restore(deployment, archive, replace=bool(replaced))

        if not dry_run:
            options.confirmed(yes, work)
    left = {"people": sum(each.people for each in changes), "faces": sum(each.faces for each in changes)}
    counts, verb = archive.contents.summary() | left, "Would restore" if dry_run else "Restored"
    _report(verb, file, counts, as_json, replaced=list(map(asdict, replaced)), dry_run=dry_run)


def _replacement(change: "Change") -> list[str]:
    lines = ["--replace deletes it for the archive's"]
    lines += [f"lost: {person}" for person in change.lost] + [f"comes back: {person}" for person in change.returning]
    lines += [f"{name} goes from {old} to {new}" for name, (old, new) in change.settings.items()]
    return [f"{change.gallery}: {line}" for line in lines]


def _show(move: "Move", force: bool) -> None:
    unmeasured = ["The packs cannot be compared here. That takes several people with stored crops."]
    for line in move.comparison.lines() if move.comparison else unmeasured:
        say(f"{move.gallery}: {line}")
    for face in move.stuck:
        fate = "deleted" if move.switched else "would be deleted" if force else "cannot move"
        say(f"{move.gallery}: {fate}: face {face.face_id} of '{face.person}' ({face.reason})")
    if move.kept_calibration:
        say(f"{move.gallery}: keeps the calibration that it was given for this model. --drop-calibration drops it.")
    if not move.switched:
        say(f"{move.gallery}: stays on {move.from_model}")
    elif move.from_model == move.model:
        swapped = "" if move.kept_calibration else ", and now has this pack's calibration"
        say(f"{move.gallery}: is on {move.model} already{swapped}")
    else:
        say(f"{move.gallery}: moved from {move.from_model} to {move.model} (faces embedded: {move.embedded})")


def _report(verb: str, file: Path, counts: dict[str, int], as_json: bool, **more: object) -> None:
    listed = ", ".join(f"{name} {number}" for name, number in counts.items())
    say_result(as_json, {"file": str(file), **counts, **more}, f"{verb} {file}: {listed}.")
