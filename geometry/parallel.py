"""Using every core for one large loop."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parts(work: Callable[[slice], object], count: int, least: int = 8000) -> None:
    """Call `work` on slices that cover `range(count)`, at the same time. It must free the GIL to gain anything.

    A slice has at least `least` items. Off the main thread it is called once: other tasks keep the cores busy.
    """
    parts = max(min(core_count(), count // least), 1) if threading.current_thread() is threading.main_thread() else 1
    first, *rest = (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))
    helpers = [_helpers(os.getpid()).submit(work, part) for part in rest]
    work(first)
    for helper in helpers:
        helper.result()


def for_each(work: Callable[[int], Result], count: int) -> list[Result]:
    """`work(i)` for each i of `range(count)`, through `in_parts`."""
    results: dict[int, Result] = {}
    in_parts(lambda part: results.update({i: work(i) for i in range(count)[part]}), count, 1)
    return [results[i] for i in range(count)]


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())
