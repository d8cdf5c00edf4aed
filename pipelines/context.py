"""The context that a run hands to its stages, and that a worker rebuilds from a `Setup`."""

import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from recon.core import Context, DepthEstimator, InputError, Stage
from recon.core.context import WORK_FOLDER, Result
from recon.core.stages import TOOL_KINDS
from recon.pipelines.cache import Cache
from recon.pipelines.catalogue import installed
from recon.pipelines.digests import digest
from recon.pipelines.progress import Progress
from recon.pipelines.threads import limit_library_threads
from recon.pipelines.tracing import Trace, note_use, tracing
from recon.pipelines.versions import code_version, library_versions, recon_version

_RUNS_A_WORKER = 4  # how many runs may take turns on a worker before one has to rebuild its context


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
    tool_keys: dict[str | None, str] = field(default_factory=dict)
    """What `RunContext.tool_key` has found so far. Workers take these over, so that all share one set of answers."""


class RunContext(Context):
    """Without an executor, it runs tasks itself: that is a worker's context."""

    def __init__(self, setup: Setup, executor: Executor | None = None, progress: Progress | None = None) -> None:
        self.setup, self.executor, self.progress = setup, executor, progress or Progress()
        self.input, self.out, self.staging = setup.input, setup.out, setup.out / WORK_FOLDER / "staging"
        self._stage_keys: dict[str, str] = {}
        self.cache: Cache
        if executor:
            self._for_threads = _worker_contexts.setdefault(setup.run, RunContext(setup))
            self.cache = self._for_threads.cache
        else:
            self.cache = Cache((setup.cache or setup.out) / WORK_FOLDER / "cache")

    def tool_key(self, kind: str | None) -> str:
        """A digest of what a tool's answers depend on: the libraries, the tool, and the tools that it may use."""
        keys = self.setup.tool_keys
        if kind is None and kind not in keys:
            keys[kind] = digest([recon_version(), library_versions()])
        elif kind is not None and kind not in keys:
            tools = [self.tool(kind)]
            if kind == "backbone" and type(self.tool("depth")).measured is not DepthEstimator.measured:
                tools.append(self.tool("depth"))
            before = (None, *TOOL_KINDS)[TOOL_KINDS.index(kind)]
            keys[kind] = digest([self.tool_key(before), *map(self.key_of, tools)])
        return keys[kind]

    def key_of(self, stage: Stage) -> str:
        """A digest of a stage's code, options and fingerprint, and of those of its delegates."""
        return digest([stage, [self._stage_key(f"{stage.kind}.{name}") for name in stage.delegates]])

    def tool(self, kind: str) -> Any:
        return self.setup.tools[kind]

    def stage(self, kind: str, name: str) -> Stage:
        note_use(stages=[f"{kind}.{name}"])
        return self._build(kind, name)

    def remember(self, uses: str | None, task: Callable[..., Result], *arguments: Any) -> Result:
        key = digest([code_version(task), self.tool_key(uses), arguments])
        return self.recall(self.cache.get, key, lambda: task(self, *arguments))[0]

    def recall(
        self,
        get: Callable[..., Any],
        key: str,
        compute: Callable[[], Result],
        is_current: Callable[[Result], bool] = lambda _: True,
    ) -> tuple[Result, dict[str, str]]:
        """A result through one of the cache's getters, and the key of each stage that `compute` asked for.

        Those stages are known only once it has run, so `key` cannot hold them. The entry lists them instead, and is
        computed again if one has changed.
        """

        def compute_entry() -> tuple[Result, dict[str, str], str]:
            with tracing() as trace:
                value = compute()
            return value, {name: self._stage_key(name) for name in trace.stages}, " ".join(sorted(trace.entries))

        def is_entry_current(entry: tuple[Result, dict[str, str], str]) -> bool:
            return is_current(entry[0]) and all(self._stage_key(name) == was for name, was in entry[1].items())

        value, stages, entries = get(key, compute_entry, is_entry_current)
        note_use(stages, [key, *entries.split()])
        return value, stages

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
                result, trace = pending.popleft().result()
                note_use(trace.stages, trace.entries)
                pending.extend(islice(futures, 1))
                self.progress.advance(label, done + 1, count)
                yield result
        finally:
            for future in pending:
                future.cancel()

    def scratch(self, *key: Any) -> Path:
        folder = self.cache.path_of(digest([self.tool_key(None), key]))
        note_use(entries=[folder.name])
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _build(self, kind: str, name: str) -> Stage:
        return installed().build(kind, name, self.setup.options.get((kind, name), {}))

    def _stage_key(self, name: str) -> str:
        """The key of the stage KIND.NAME, which is empty if there is no such stage any more."""
        if name not in self._stage_keys:
            try:
                self._stage_keys[name] = self.key_of(self._build(*name.split(".", 1)))
            except InputError:
                self._stage_keys[name] = ""
        return self._stage_keys[name]


# The context that runs a run's tasks in this process. The run itself keeps it alive or, on a worker, `_latest` does.
_worker_contexts: weakref.WeakValueDictionary[str, RunContext] = weakref.WeakValueDictionary()
_latest: deque[RunContext] = deque(maxlen=_RUNS_A_WORKER)
_lock = threading.Lock()


def run_task(setup: Setup, task: Callable[..., Result], arguments: tuple[Any, ...]) -> tuple[Result, Trace]:
    """What an executor calls."""
    with _lock:
        context = _worker_contexts.get(setup.run)
        if context is None:
            limit_library_threads()
            context = _worker_contexts[setup.run] = RunContext(setup)
            _latest.append(context)
    with tracing() as trace:
        return task(context, *arguments), trace
