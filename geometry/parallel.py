"""Splitting one large loop over the cores."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")

_max_threads: ContextVar[int | None] = ContextVar("max_threads", default=None)


def core_count() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Let the loops that this thread splits use at most `count` threads, or with None one for each core."""
    token = _max_threads.set(count)
    try:
        yield
    finally:
        _max_threads.reset(token)


def in_parts(work: Callable[[slice], object], count: int, min_part_size: int = 8000) -> None:
    """Call `work` on slices that cover `range(count)`, each on a thread. It must release the GIL to gain anything.

    The range is not split into slices of fewer than `min_part_size` items. Off the main thread it is not split at all,
    since other tasks keep the cores busy.
    """
    parts = 1
    if threading.current_thread() is threading.main_thread():
        cores = core_count()
        threads = min(_max_threads.get() or cores, cores)
        parts = max(min(threads, count // min_part_size), 1)
    bounds = [count * part // parts for part in range(parts + 1)]
    first, *others = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
    futures = [_thread_pool(os.getpid()).submit(work, part) for part in others]
    work(first)
    for future in futures:
        future.result()


def for_each(work: Callable[[int], Result], count: int) -> list[Result]:
    """Return `work(index)` for each index of `range(count)`, in order. The calls are spread as by `in_parts`."""
    results: dict[int, Result] = {}

    def work_on_part(part: slice) -> None:
        for index in range(count)[part]:
            results[index] = work(index)

    in_parts(work_on_part, count, min_part_size=1)
    return [results[index] for index in range(count)]


@cache
def _thread_pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(core_count())
