"""Starting the workers of a run or an export."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from numbers import Integral

from recon.core import InputError
from recon.geometry.parallel import core_count, limit_threads
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.output import OutputFolder
from recon.pipelines.progress import Progress
from recon.pipelines.scheduler import connect
from recon.pipelines.threads import limit_library_threads


def check_threads(threads: int | None) -> None:
    """Raise InputError unless `threads` is None or a positive whole number."""
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise InputError(f"The number of threads must be a whole number, 1 or more, not {threads!r}.")


@contextlib.contextmanager
def open_context(
    setup: Setup,
    progress: Progress | None,
    threads: int | None,
    scheduler: str | None = None,
    executor: Executor | None = None,
) -> Iterator[RunContext]:
    """Yield a context whose tasks run on the Dask cluster at `scheduler`, or else on `executor`, or else on threads.

    `threads` limits those threads and the loops that steps split over the cores. None is one for each core.
    """
    with contextlib.ExitStack() as stack:
        restore_library_threads = limit_library_threads()
        stack.callback(restore_library_threads)
        stack.enter_context(limit_threads(threads))
        if scheduler:
            shared = [path for path in (setup.input, OutputFolder(setup.out).staging) if path.exists()]
            executor = stack.enter_context(connect(scheduler, shared))
        elif executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(threads or core_count()))
        yield RunContext(setup, executor, progress)
