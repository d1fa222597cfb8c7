"""`virtface enroll`: many people from a folder, a zip or a list. It may run beside a live server."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.terminal import note, progress, say_result
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_service.galleries.importing.run import Foreseen

commands = typer.Typer()


@commands.command()
def enroll(
    gallery: Annotated[str, typer.Argument(help="The gallery's name. It is created if absent.")],
    source: Annotated[Path, typer.Argument(help="A folder or a zip of <person>/<photo>.")],
    flat: Annotated[bool, typer.Option("--flat", help="Each file's name is the person, as in 00417.jpg.")] = False,
    people_list: Annotated[
        Path | None,
        typer.Option("--list", help="A CSV file with `person`, `photo`, `name`, `expires_at` and any metadata."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="That of the list or the zip's names, if not UTF-8.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say who would be made, and what skipped.")] = False,
    skipped: Annotated[Path | None, typer.Option(help="Also write what was skipped, and why, to this .csv.")] = None,
    unique: options.Unique = None,
    replace: options.Replace = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also enrol poor faces, and a person whose photos seem to be many people.")
    ] = False,
    no_liveness: options.NoLiveness = False,
    *,
    photo: options.Photo,
    site: options.Engines,
    as_json: options.Json = False,
) -> None:
    """Enrol many people. Safe to run again: photos already enrolled are passed over.

    Example: virtface enroll staff export.zip --list people.csv
    """
    from virtface_service.galleries.enrolment.enroller import Terms
    from virtface_service.galleries.importing.plan import make_plan
    from virtface_service.galleries.importing.run import enroll_plan, foresee
    from virtface_service.galleries.importing.sources import open_source
    from virtface_service.galleries.importing.trial import Trial

    write_skipped = options.csv_report(skipped, "--skipped", ("path", "person", "code", "reason"))
    terms = Terms(unique=unique, replace=replace, force=force, no_liveness=no_liveness)
    extra: dict[str, object]
    with open_source(source, encoding) as files:
        plan = make_plan(files, flat=flat, people_list=people_list, encoding=encoding, force=force)
        with site.open(upgrade=not dry_run) as deployment:
            own = deployment.packs.current()  # First, since an empty gallery may leave the fallback with it.
            trial = Trial(deployment.database, deployment.packs, gallery, photo, terms)
            if trial.signs_up:
                note("This gallery checks enrolments for liveness. For files that you trust, give --no-liveness.")
            if site.model and own.id != trial.engine.pack.id:
                note(
                    f"The gallery keeps its own model, {trial.engine.pack.id}. `virtface reembed` moves it to another."
                )
            if files.wrapped and not (force or flat or people_list):
                trial.refuse_split(plan)
            if not force:
                with progress("Checking people") as advance:
                    trial.refuse_mixed(plan, advance)
            if dry_run:
                with progress("Reading photos") as advance:
                    report, people = foresee(trial, plan, terms, advance)
                extra, lines = {"people": list(map(asdict, people))}, [_would(each) for each in people if each.photos]
                made = sum(each.new for each in people)
                summary = f"People: {made} to make. This was a dry run, so nothing was changed."
            else:
                deployment.erase_expired()
                deployment.galleries.put(gallery, {})
                with progress("Enrolling") as advance:
                    report = enroll_plan(deployment.enroller, gallery, plan, photo, terms, advance)
                state = deployment.galleries.get(gallery)
                extra, lines = {"gallery": state.to_json()}, []
                summary = f"Gallery '{state.name}': people {state.people}, faces {state.faces}."
    done = "to enrol" if dry_run else "enrolled"
    lines += [f"warning {warning}" for warning in report.warnings]
    lines += [f"skipped {each.path}: {each.reason}" for each in report.skipped]
    counts = f"Photos: {report.enrolled} {done}, {report.already_there} there already, {len(report.skipped)} skipped."
    say_result(as_json, {**asdict(report), **extra, "dry_run": dry_run}, *lines, counts, summary)
    write_skipped((each.path, each.person, each.code, each.reason) for each in report.skipped)
    if not report.enrolled and not report.already_there:
        raise InvalidRequest("No photo could be enrolled, for the reasons listed.")


def _would(each: "Foreseen") -> str:
    who = each.person + f" ({each.name})" * bool(each.name)
    facts = [f"photos {each.photos}", *(f"{key}={value}" for key, value in each.metadata.items())]
    facts += [f"until {each.expires_at}"] * bool(each.expires_at)
    return f"would {'make' if each.new else 'add to'} {who}: {', '.join(facts)}"
