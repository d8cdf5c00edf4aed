"""Running tasks on a Dask cluster."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from recon.core import InputError

_CONNECT_TIMEOUT_S = 5  # after which a scheduler counts as unreachable


class Cluster(Executor):
    """An executor on the workers of a Dask client. Dask reruns the tasks of a worker that dies.

    `placement` holds Dask's keywords that restrict where tasks run, such as `resources`.
    """

    def __init__(self, client: Any, **placement: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False, **placement)

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        # Dask would search bare arguments for futures, and rebuild the dataclasses among them.
        return self._executor.submit(functools.partial(task, *arguments, **keywords))

    @property
    def with_gpu(self) -> "Cluster":
        """The workers that were started with the resource GPU, one task for each unit of it; or all, if none was."""
        workers = self._client.scheduler_info(-1)["workers"].values()
        if any(worker["resources"].get("GPU") for worker in workers):
            return Cluster(self._client, resources={"GPU": 1})
        return self


@contextlib.contextmanager
def connect(address: str, shared: list[Path]) -> Iterator[Cluster]:
    """Connect to the scheduler at an address, and wait until it has a worker. Workers must see the `shared` paths."""
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Run: pip install '.[cluster]' in a clone of recon") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            logging.getLogger("recon").info(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        for path in shared:
            _require_visible(client, path)
        try:
            yield Cluster(client)
        except distributed.KilledWorker:
            raise InputError("One task has killed several workers in turn. They may have too little memory.") from None


def _require_visible(client: Any, path: Path) -> None:
    for worker, exists in client.run(path.exists).items():
        if not exists:
            raise InputError(f"The worker {worker} cannot see {path}. The scene and the output need a shared disk.")
