"""How every command talks: results on standard output, progress and notes on standard error."""

import io
import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from virtface_models.errors import VirtfaceError

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the number of items done and their total."""
kept_notes: ContextVar[list[str] | None] = ContextVar("kept_notes", default=None)
"""A request sets this where it does a command's work: the notes belong in its answer, and not in the log."""


def printable(text: object) -> str:
    """Escape control characters, so that a file's or a person's name cannot steer the terminal or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def say(line: object = "") -> None:
    print(printable(line), flush=True)


def note(line: object) -> None:
    if (kept := kept_notes.get()) is not None:
        kept.append(str(line).removeprefix("warning: "))
    else:
        print(printable(line), file=sys.stderr, flush=True)


def say_json(body: Any) -> None:
    print(json.dumps(body, allow_nan=False), flush=True)


def say_result(as_json: bool, body: Any, *lines: str) -> None:
    """Print `body` for --json, and otherwise the lines."""
    print(json.dumps(body, allow_nan=False) if as_json else "\n".join(map(printable, lines)), flush=True)


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """Show a bar on a terminal, and nothing elsewhere."""
    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(),
    )
    hidden = not console.is_terminal
    with rich.Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def run_command(command: Callable[[], object]) -> None:
    """Run a program, and turn a failure that its user can mend into one line and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack a letter of someone's name
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    try:
        command()
    except VirtfaceError as error:
        note(f"error: {error.detail}")
        sys.exit(2)
    except OSError as error:
        note(f"error: {error.strerror}: {error.filename}" if error.filename else f"error: {error}")
        sys.exit(2)
    except Exception:  # Python's own status would be 1, which says that two faces do not match
        traceback.print_exc()
        sys.exit(2)
