"""`virtface galleries`. A running server follows each change at once."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.terminal import note, say_json, say_result
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_service.answers import Gallery

commands = typer.Typer(
    name="galleries",
    help="List galleries and change their settings.\n\nExample: virtface galleries set staff --protected",
    no_args_is_help=True,
)

_SWITCHES = ("store_crops", "require_liveness", "protected", "unique")


@commands.command("list")
def list_galleries(*, site: options.Records, as_json: options.Json = False) -> None:
    """List the galleries, with their sizes and settings.

    Example: virtface galleries list
    """
    with site.open() as deployment:
        page = deployment.galleries.page()
        found = list(page.items)
        while page.next_cursor:
            page = deployment.galleries.page(cursor=page.next_cursor)
            found += page.items
    if as_json:
        say_json({"galleries": [gallery.to_json() for gallery in found]})
    elif found:
        _show("Galleries", found)
    else:
        note("There are no galleries. `virtface enroll` makes one.")


@commands.command("set")
def set_gallery(
    context: typer.Context,
    gallery: Annotated[str, typer.Argument(help="The gallery's name.")],
    create: Annotated[bool, typer.Option("--create", help="Create the gallery if it is absent.")] = False,
    fmr: options.Fmr = None,
    fpir: options.Fpir = None,
    store_crops: Annotated[bool | None, typer.Option(help="Keep crops, for `reembed`. Off ERASES them.")] = None,
    require_liveness: Annotated[bool | None, typer.Option(help="Match only faces that are judged live.")] = None,
    protected: Annotated[bool | None, typer.Option(help="Refuse to delete the gallery.")] = None,
    unique: Annotated[bool | None, typer.Option(help="Refuse a face that matches someone else.")] = None,
    retention_days: Annotated[
        str | None,
        typer.Option(metavar="DAYS", help="ERASE people this long after their latest enrolment, or `never`."),
    ] = None,
    yes: options.Yes = False,
    *,
    site: options.Packs,
    as_json: options.Json = False,
) -> None:
    """Change a gallery's settings. Those that you leave out stay as they are.

    Example: virtface galleries set staff --fpir 0.001 --protected
    """
    settings = {name: value for name in ("fmr", "fpir", *_SWITCHES) if (value := context.params[name]) is not None}
    if retention_days is not None:
        if not re.fullmatch(r"[0-9]{1,9}|never", retention_days):
            raise InvalidRequest("--retention-days takes a whole number of days, or `never`.")
        settings["retention_days"] = None if retention_days == "never" else int(retention_days)
    with site.open() as deployment:
        if not create:  # Otherwise a mistyped name would seem to have been made safe.
            deployment.galleries.get(gallery)
        changed, created = options.confirmed(
            yes, lambda sure: deployment.galleries.put(gallery, settings, confirm=gallery if sure else None)
        )
    if as_json:
        say_json(changed.to_json())
    else:
        _show("Created" if created else "Saved", [changed])


@commands.command("erase-expired")
def erase_expired(*, site: options.Records, as_json: options.Json = False) -> None:
    """Erase everyone who is past their expiry or their gallery's retention. A running server does so by itself.

    Example: virtface galleries erase-expired
    """
    with site.open() as deployment:
        erased = deployment.erase_expired()
    say_result(as_json, {"erased": erased}, f"People erased: {erased}.")


def _show(title: str, found: "list[Gallery]") -> None:
    from virtface_models.reports.figure_table import Table, rate_text

    rows = [
        [gallery.name, gallery.model, str(gallery.people), str(gallery.faces)]
        + [rate_text(rate) for rate in (gallery.fmr, gallery.fpir)]
        + ["yes" if getattr(gallery, switch) else "no" for switch in _SWITCHES]
        + [str(gallery.retention_days or "never")]
        for gallery in found
    ]
    Table(title, ["name", "model", "people", "faces", "fmr", "fpir", *_SWITCHES, "retention_days"], rows).say()
