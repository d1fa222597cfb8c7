"""Keeps a fork, and Python's exit, away from the runtimes' native code.

A fork in mid-call would leave the child a lock that nobody releases. A daemon thread that returns from a call while
Python exits is unwound through C++, which aborts the process.
"""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from virtface_models.limits import Budget

_ALL = 1 << 30
_calls = Budget(_ALL)
"""Each call holds one share, so whoever takes all has waited for them, and keeps new ones out."""
_exiting_thread: list[int] = []


@contextmanager
def native_call() -> Iterator[None]:
    """Surrounds each call that compiles or runs a network. It must not be nested."""
    with _calls.reserve():
        if _exiting_thread and threading.get_ident() not in _exiting_thread:
            raise SystemExit  # ends a daemon thread quietly, a moment before Python would
        yield


@atexit.register
def _close() -> None:
    with _calls.reserve(_ALL):
        _exiting_thread.append(threading.get_ident())


if hasattr(os, "register_at_fork"):  # In the child, every budget is full again.
    os.register_at_fork(before=lambda: _calls.take(_ALL), after_in_parent=lambda: _calls.give_back(_ALL))
