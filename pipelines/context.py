"""The context that a run hands to its stages, and that a worker rebuilds from a `Setup`."""

import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from recon.core import Context, DepthEstimator, DepthMap, PluginError, Stage, View
from recon.core.context import WORK_FOLDER, Arguments, Result
from recon.pipelines.cache import Cache
from recon.pipelines.dependencies import MEASURED_DEPTH, RECON, Dependencies
from recon.pipelines.digests import digest
from recon.pipelines.memo import Memo
from recon.pipelines.memory import answer_budget_bytes
from recon.pipelines.progress import Progress
from recon.pipelines.threads import limit_library_threads
from recon.pipelines.tracing import Trace, note_use, tracing
from recon.pipelines.versions import code_version

_MAX_RUNS_PER_WORKER = 4  # that may alternate on a worker before one has to rebuild its context


@dataclass(frozen=True)
class Setup:
    """All that a worker needs to know of a run. It travels with each task."""

    input: Path
    """The folder or file that the user named."""
    out: Path
    """The output folder."""
    tools: Mapping[str, Stage]
    """The tool of each kind."""
    options: Mapping[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    """The options that are set, by their stage's kind and name."""
    cache: Path | None = None
    """Another output folder, whose cache to use."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """A name by which workers recognize the run."""
    shared_keys: dict[str, str] = field(default_factory=dict)
    """The keys of `SHARED_DEPENDENCIES` that the run has computed so far."""


class RunContext(Context):
    """The context of a run. It gives its tasks to `executor` or, as on a worker, runs them itself if it has none."""

    def __init__(self, setup: Setup, executor: Executor | None = None, progress: Progress | None = None) -> None:
        self.setup = setup
        self.executor = executor
        self.progress = progress or Progress()
        self.input = setup.input
        self.out = setup.out
        self.staging = setup.out / WORK_FOLDER / "staging"
        self.memo = _make_memo(setup, answer_budget_bytes(is_worker=executor is None))
        if executor:  # tasks on this process's threads get a context of their own, with the same answers in memory
            self._task_context = _task_contexts[setup.run] = RunContext(setup)
            self._task_context.memo = self.memo

    @property
    def cache(self) -> Cache:
        """The folder of stored answers."""
        return self.memo.cache

    @property
    def dependencies(self) -> Dependencies:
        """The keys of the run's tools and stages."""
        return self.memo.dependencies

    def tool(self, kind: str) -> Any:
        note_use([kind])
        return self.setup.tools[kind]

    def stage(self, kind: str, name: str) -> Stage:
        note_use([f"{kind}.{name}"])
        return self.dependencies.build_stage(kind, name)

    def measured_depth(self, view: View) -> DepthMap | None:
        note_use([MEASURED_DEPTH])
        tool = self.setup.tools["depth"]
        assert isinstance(tool, DepthEstimator)
        return tool.measured(view)

    def remember(self, task: Callable[[Context, *Arguments], Result], /, *arguments: *Arguments) -> Result:
        if not callable(task):
            raise _explain_missing_task(task, arguments)
        routine = code_version(task)
        return self.memo.remember(routine, digest([routine, arguments]), lambda: task(self, *arguments))

    def stream(
        self,
        label: str,
        task: Callable[[Context, *Arguments], Result],
        arguments: Iterable[tuple[*Arguments]],
        count: int | None = None,
        runs: Stage | None = None,
        ahead: int = 32,
    ) -> Iterator[Result]:
        executor = self.executor
        if executor is None:
            yield from (task(self, *each) for each in arguments)
            return
        if runs and runs.uses_network(self):
            executor = getattr(executor, "with_gpu", executor)
        if count is None and isinstance(arguments, Sized):
            count = len(arguments)
        futures = (executor.submit(run_task, self.setup, task, each) for each in arguments)
        pending = deque(islice(futures, ahead))
        done = 0
        try:
            while pending:
                result, trace = pending.popleft().result()
                note_use(trace.dependencies, trace.entries)
                pending.extend(islice(futures, 1))
                done += 1
                self.progress.advance(label, done, count or done + len(pending))
                yield result
        finally:
            for future in pending:
                future.cancel()

    def scratch(self, *key: object) -> Path:
        entry = digest([self.dependencies.key(RECON), key])
        note_use(entries=[entry])
        folder = self.cache.path_of(entry)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


# The context of each run's tasks in this process. The run keeps it alive or, on a worker, `_latest_contexts` does.
_task_contexts: weakref.WeakValueDictionary[str, RunContext] = weakref.WeakValueDictionary()
_latest_contexts: deque[RunContext] = deque(maxlen=_MAX_RUNS_PER_WORKER)
_lock = threading.Lock()


def run_task(setup: Setup, task: Callable[..., Result], arguments: tuple[Any, ...]) -> tuple[Result, Trace]:
    """Run one task of a run on this worker. Returns its result, and the trace of what it used."""
    context = _open_task_context(setup)
    with tracing() as trace:
        return task(context, *arguments), trace


def _open_task_context(setup: Setup) -> RunContext:
    context = _task_contexts.get(setup.run)
    if context is not None:  # nearly always, so the threads need not queue for the lock
        return context
    with _lock:
        context = _task_contexts.get(setup.run)
        if context is None:
            limit_library_threads()
            context = _task_contexts[setup.run] = RunContext(setup)
            _latest_contexts.append(context)
    return context


def _make_memo(setup: Setup, memory_bytes: int) -> Memo:
    cache = Cache((setup.cache or setup.out) / WORK_FOLDER / "cache")
    dependencies = Dependencies(setup.tools, setup.options, setup.shared_keys)
    return Memo(cache, dependencies, memory_bytes)


def _explain_missing_task(first: object, rest: tuple[Any, ...]) -> PluginError:
    """The error for a call of `remember` that names a tool's kind, or None, before its task."""
    task = rest[0] if rest else None
    name = getattr(task, "__name__", "task")
    origin = f" (the task is from {task.__module__})" if callable(task) else ""
    return PluginError(
        "context.remember takes the task first, and finds out by itself which tools it uses. "
        f"Change context.remember({first!r}, {name}, ...) to context.remember({name}, ...){origin}."
    )
