"""The `virtface` command. A command imports what it needs when it runs, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from virtface_models.terminal import run_command, say
from virtface_service.cli import check, keys, maintenance, measure, models, photos, serve, training
from virtface_service.cli.galleries import cluster, enroll, identify, people, review, settings, watch
from virtface_service.cli.options import grouped
from virtface_service.logs import audit_lines

_WRITERS = ("enroll", "galleries", "people", "review", "reembed", "backup", "restore", "keys")

app = typer.Typer(
    help="Verify and identify faces, and train the model that does it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_GALLERIES = (enroll, identify, watch, settings, people, review, cluster, maintenance)
for _part in (serve, photos, *_GALLERIES, keys, models, measure, training, check):
    for _command in _part.commands.registered_commands:
        _command.callback = _command.callback and grouped(_command.callback)
    app.add_typer(_part.commands)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"virtface {version('virtface')}")
        raise typer.Exit


@app.callback()
def _own_flags(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    audit_log: Annotated[
        Path | None,
        typer.Option(envvar="VIRTFACE_AUDIT_LOG", help="Append a command's audit lines here, not to standard error."),
    ] = None,
) -> None:
    if context.invoked_subcommand in _WRITERS:
        context.with_resource(audit_lines(context.invoked_subcommand, audit_log))


def main() -> None:
    run_command(app)
