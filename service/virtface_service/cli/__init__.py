"""The `virtface` command. A command imports what it needs when it runs, so that `--help` answers at once."""

import importlib

import typer

from virtface_models.terminal import run_command

app = typer.Typer(
    help="Verify and identify faces, and train the model that does it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _name in ("serve", "photos", "galleries", "maintenance", "keys", "models", "measure", "training"):
    try:
        app.add_typer(importlib.import_module(f"{__name__}.{_name}").commands)
    except ModuleNotFoundError as _error:
        if _error.name != f"{__name__}.{_name}":
            raise


def main() -> None:
    run_command(app)
