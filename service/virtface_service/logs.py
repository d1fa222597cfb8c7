"""The service's log: one JSON object a line, on standard error, with nothing in it that a caller sent.

Only the lines of --log-decisions name a gallery or a person.
"""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO


@dataclass
class Trace:
    """What ties a log line to its request."""

    request_id: str
    key_id: str | None = None


current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)

# Other libraries quote SQL parameters, headers and bytes of a file in their messages.
_DISCREET_LOGGERS = ("virtface", "uvicorn.error")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        discreet = record.name.startswith(_DISCREET_LOGGERS)
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage().strip() if discreet else f"message at {record.filename}:{record.lineno}",
            **getattr(record, "fields", {}),
        }
        if trace := current_trace.get():
            line["request_id"] = trace.request_id
            if trace.key_id is not None:
                line["caller_key_id"] = trace.key_id
        if record.exc_info and record.exc_info[1]:
            line["exceptions"] = _outline(record.exc_info[1])
        return json.dumps(line, default=str)


def _outline(error: BaseException | None) -> list[dict[str, Any]]:
    """The type and stack of an exception and its causes. Their text is left out: it may quote a name or a key."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return [
        {
            "type": f"{type(link).__module__}.{type(link).__qualname__}",
            "stack": [
                f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{number} {frame.f_code.co_name}"
                for frame, number in traceback.walk_tb(link.__traceback__)
            ],
        }
        for link in chain
    ]


def log_as_json(level: str) -> None:
    """Send every logger, and Python's warnings, through `JsonFormatter`. Audit and decision lines stay at any level."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("virtface", "virtface_models", "virtface_service"):
        logging.getLogger(name).setLevel(level.upper())
    for name in ("virtface.audit", "virtface.decisions"):
        logging.getLogger(name).setLevel(logging.INFO)


class _Lines(logging.Handler):
    def __init__(self, command: str, file: TextIO | None) -> None:
        super().__init__()
        self._file = file
        self._caller = {"command": command} | ({"uid": os.getuid()} if hasattr(os, "getuid") else {})
        self.setFormatter(JsonFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        record.fields = getattr(record, "fields", {}) | self._caller
        # Looked up each time, because a progress bar stands in for standard error while it shows.
        file = self._file or sys.stderr
        file.write(self.format(record) + "\n")
        file.flush()


@contextmanager
def audit_lines(command: str, path: Path | None) -> Iterator[None]:
    """Gives a command's writes the service's audit lines. A file that cannot be opened stops it before it writes."""
    logger = logging.getLogger("virtface.audit")
    level, propagate = logger.level, logger.propagate
    with path.open("a", encoding="utf-8") if path else nullcontext() as file:
        handler = _Lines(command, file)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate
