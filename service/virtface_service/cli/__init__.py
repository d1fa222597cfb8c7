"""The `virtface` command. A command imports what it needs when it runs, so that `--help` answers at once."""

import typer

from virtface_models.terminal import run_command
from virtface_service.cli import galleries, keys, maintenance, measure, models, photos, serve, training

app = typer.Typer(
    help="Verify and identify faces, and train the model that does it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _part in (serve, photos, galleries, maintenance, keys, models, measure, training):
    app.add_typer(_part.commands)


def main() -> None:
    run_command(app)
