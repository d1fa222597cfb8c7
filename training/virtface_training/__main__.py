"""`virtface train` for `torchrun … -m virtface_training`."""

import typer

from virtface_models.terminal import run_command
from virtface_training.commands import train

if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(train)
    run_command(app)
