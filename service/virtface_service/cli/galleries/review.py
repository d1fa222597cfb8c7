"""`virtface review`. It may run beside a live server."""

from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.terminal import note, progress, say, say_json, say_result
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_service.answers import Review

commands = typer.Typer()


@commands.command()
def review(
    gallery: options.Gallery,
    limit: Annotated[int, typer.Option(help="The most findings of each kind to list.")] = 100,
    dismiss: Annotated[
        list[str] | None, typer.Option(help="Only dismiss the finding with this id. Repeatable.")
    ] = None,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="List the dismissed findings instead.")] = False,
    restore: Annotated[list[str] | None, typer.Option(help="Only bring back this dismissed one. Repeatable.")] = None,
    *,
    site: options.Packs,
    as_json: options.Json = False,
) -> None:
    """Find one person under two ids, photos under the wrong person and poor faces, and measure false matches.

    Example: virtface review staff
    """
    with site.open() as deployment:
        if done := {what: ids for what, ids in (("dismissed", dismiss), ("restored", restore)) if ids}:
            for what, finding in ((what, each) for what, ids in done.items() for each in ids):
                deployment.reviewer.dismiss(gallery, finding, undo=what == "restored")
            say_result(as_json, done, *(f"{what.capitalize()}: {', '.join(ids)}." for what, ids in done.items()))
            return
        with progress("Comparing") as advance:
            found = deployment.reviewer.review(gallery, limit=limit, dismissed=dismissed, progress=advance)
    say_json(found.to_json()) if as_json else _show(found, dismissed)


def _show(found: "Review", dismissed: bool) -> None:
    from virtface_models.reports.figure_table import Table, rate_text

    duplicates = [[each.a.person, each.b.person, f"{each.similarity:.2f}", each.id] for each in found.duplicates]
    mislabelled = [
        [
            each.face.person,
            each.face.face_id,
            "" if each.own_similarity is None else f"{each.own_similarity:.2f}",
            f"{each.resembles.person} ({each.similarity:.2f})" if each.resembles else "",
            each.id,
        ]
        for each in found.mislabelled
    ]
    poor = [[each.face.person, each.face.face_id, " ".join(f.code for f in each.flags), each.id] for each in found.poor]
    for title, total, header, rows in (
        ("Duplicates", found.totals.duplicates, ["person", "other", "similarity"], duplicates),
        ("Mislabelled", found.totals.mislabelled, ["person", "face", "to their own", "resembles"], mislabelled),
        ("Poor", found.totals.poor, ["person", "face", "flags"], poor),
    ):
        if rows:
            Table(f"{title}: {total}" + f", the worst {len(rows)}" * (len(rows) < total), [*header, "id"], rows).say()
        else:
            say(f"{title}: none")
    rate = "too few people to tell" if found.false_match_rate is None else rate_text(found.false_match_rate)
    say(
        f"False-match rate at {found.threshold:.3f}: {rate} ({found.false_matches:,} of {found.pairs:,} pairs). "
        f"The pack states {rate_text(found.expected_false_match_rate or 0)}."
    )
    if found.dismissed and not dismissed:
        note(f"Dismissed findings that are not shown: {found.dismissed}. --dismissed lists them.")
    if duplicates or mislabelled or poor:
        flag = "--restore" if dismissed else "--dismiss"
        note(f"Mend these with `virtface people merge` and `people delete --face`, or pass an id to {flag}.")
