"""The context that a run hands to its stages, and that a worker rebuilds from a `Setup`."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from recon.core import Context, DepthEstimator, Stage
from recon.core.context import WORK_FOLDER, Result
from recon.core.stages import TOOL_KINDS
from recon.pipelines.cache import Cache, code_version
from recon.pipelines.catalogue import installed
from recon.pipelines.packing import digest
from recon.pipelines.progress import Progress
from recon.pipelines.threads import limit_library_threads


@dataclass(frozen=True)
class Setup:
    """All that a worker needs to know of a run."""

    input: Path
    out: Path
    tools: Mapping[str, Stage]
    options: Mapping[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    """The options set for each kind and name."""
    cache: Path | None = None
    """Another output folder, whose cache to use."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)


class RunContext(Context):
    """Without an executor, it runs tasks itself: that is a worker's context."""

    def __init__(self, setup: Setup, executor: Executor | None = None, progress: Progress | None = None) -> None:
        self.setup, self.executor, self.progress = setup, executor, progress or Progress()
        self.input, self.out, self.staging = setup.input, setup.out, setup.out / WORK_FOLDER / "staging"
        self.cache: Cache = (
            worker_context(setup).cache if executor else Cache((setup.cache or setup.out) / WORK_FOLDER / "cache")
        )
        # An answer depends on its own tool and on those that this tool may use.
        self.tool_keys: dict[str | None, str] = {None: ""}
        key, own = "", {kind: self.key_of(setup.tools[kind]) for kind in TOOL_KINDS}
        if type(self.tool("depth")).measured is not DepthEstimator.measured:
            own["backbone"] += own["depth"]
        for kind in TOOL_KINDS:
            key = self.tool_keys[kind] = digest([key, own[kind]])

    def key_of(self, stage: Stage) -> str:
        """A digest of a stage's code and options, and of those of its delegates."""
        delegates = [self.stage(stage.kind, name) for name in stage.delegates]
        cls: Any = type(stage)
        return digest([code_version(cls), stage, [self.key_of(each) for each in delegates]])

    def tool(self, kind: str) -> Any:
        return self.setup.tools[kind]

    def stage(self, kind: str, name: str) -> Stage:
        return installed().build(kind, name, self.setup.options.get((kind, name), {}))

    def remember(self, uses: str | None, task: Callable[..., Result], *arguments: Any) -> Result:
        key = digest([code_version(task), self.tool_keys[uses], arguments])
        return self.cache.get(key, lambda: task(self, *arguments))

    def stream(
        self,
        label: str,
        task: Callable[..., Result],
        arguments: Iterable[tuple[Any, ...]],
        count: int,
        runs: Stage | None = None,
        ahead: int = 32,
    ) -> Iterator[Result]:
        if (executor := self.executor) is None:
            yield from (task(self, *each) for each in arguments)
            return
        if runs and runs.uses_network(self):
            executor = getattr(executor, "with_gpu", executor)
        futures = (executor.submit(run_task, self.setup, task, each) for each in arguments)
        pending = deque(islice(futures, ahead))
        try:
            for done in range(count):
                result = pending.popleft().result()
                pending.extend(islice(futures, 1))
                self.progress.advance(label, done + 1, count)
                yield result
        finally:
            for future in pending:
                future.cancel()

    def scratch(self, *key: Any) -> Path:
        folder = self.cache.folder / digest(key)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


_worker_contexts: dict[str, RunContext] = {}


def worker_context(setup: Setup) -> RunContext:
    """This process's context for a run. It lasts until the next run's first task, and so do its tools."""
    context = _worker_contexts.get(setup.run)
    if context is None:
        _worker_contexts.clear()
        context = _worker_contexts.setdefault(setup.run, RunContext(setup))
    return context


def run_task(setup: Setup, task: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """What an executor calls."""
    if setup.run not in _worker_contexts:
        limit_library_threads()
    return task(worker_context(setup), *arguments)
