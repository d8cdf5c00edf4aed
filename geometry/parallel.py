"""Using every core for one large loop."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_LEAST_PART = 8000


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parts(work: Callable[[slice], object], count: int) -> None:
    """Call `work` on slices that cover `range(count)`, at the same time. It must free the GIL to gain anything.

    Off the main thread it is called once: there, other tasks already keep the cores busy.
    """
    parts = (
        max(min(core_count(), count // _LEAST_PART), 1) if threading.current_thread() is threading.main_thread() else 1
    )
    first, *rest = (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))
    helpers = [_helpers(os.getpid()).submit(work, part) for part in rest]
    work(first)
    for helper in helpers:
        helper.result()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())
