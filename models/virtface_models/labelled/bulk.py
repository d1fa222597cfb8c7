"""Run one job over many photos, on every core."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TypeVar

from virtface_models.cpus import available_cpus
from virtface_models.errors import VirtfaceError
from virtface_models.terminal import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD_PER_THREAD = 8


def read_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`map` on threads, at most `ahead` items in front of the reader. Closing it drops the work not yet begun."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="virtface-bulk")
    started = (pool.submit(function, item) for item in items)
    try:
        waiting = deque(islice(started, ahead))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(islice(started, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def attempt(function: Callable[[Item], Result], item: Item) -> Result | VirtfaceError:
    try:
        return function(item)
    except VirtfaceError as error:
        # A caller keeps these to list them, and a traceback would keep the whole photo with each.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)


def each_result(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[Item, Result | VirtfaceError]]:
    """Yield each item with its result, or the named error that it raised, in order. Few results wait in memory."""

    work, threads = list(items), threads or available_cpus()
    results = read_ahead(partial(attempt, function), work, threads=threads, ahead=threads * _AHEAD_PER_THREAD)
    with closing(results):
        for done, (item, result) in enumerate(zip(work, results, strict=True), 1):
            if progress:
                progress(done, len(work))
            yield item, result
