"""Starting the workers of a run or an export."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

from recon.geometry.parallel import core_count
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.output import OutputFolder
from recon.pipelines.progress import Progress
from recon.pipelines.scheduler import connect
from recon.pipelines.threads import limit_library_threads


@contextlib.contextmanager
def open_context(
    setup: Setup, progress: Progress | None, scheduler: str | None = None, executor: Executor | None = None
) -> Iterator[RunContext]:
    """Yield a context whose tasks run on the Dask cluster at `scheduler`, or else on `executor`, or else on threads."""
    with contextlib.ExitStack() as stack:
        restore_library_threads = limit_library_threads()
        stack.callback(restore_library_threads)
        if scheduler:
            shared = [path for path in (setup.input, OutputFolder(setup.out).staging) if path.exists()]
            executor = stack.enter_context(connect(scheduler, shared))
        elif executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(core_count()))
        yield RunContext(setup, executor, progress)
