"""Memoizing tasks and steps, on disk and in memory.

An answer depends on its routine (a task or a step), its arguments, and the tools and stages that it used. Those are
known only once it has run, so finding an answer takes two lookups, as in ccache's direct mode:

1. Each routine has a manifest, which lists every set of dependencies that one of its calls has had. There are few.
2. For each set, the call and the present keys of those dependencies give the key of an entry, which may exist.

Runs with different tools thus share the answers that did not use those tools, and never overwrite each other's.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from recon.core import InputError
from recon.pipelines.cache import Cache
from recon.pipelines.copying import copy_result
from recon.pipelines.dependencies import RECON, Dependencies
from recon.pipelines.digests import digest
from recon.pipelines.tracing import note_use, tracing

_ANSWER_OVERHEAD_BYTES = 2000  # what an answer's Python objects take in memory, beyond its size on disk


@dataclass(frozen=True)
class Answer:
    """The result of a call, and what went into it."""

    value: Any
    key: str
    """The key of its entry. It stands for the call and for the state of all that the call used."""
    dependencies: tuple[str, ...]
    """The tools and stages that the call used, directly or through other answers."""
    entries: tuple[str, ...]
    """The keys of the entries that it takes to find this answer and those that it used."""
    size_bytes: int
    """Its size on disk."""


class Memo:
    """Finds or computes the answers of one run, and keeps the latest `memory_bytes` of them in memory.

    Threads may share it. In its methods, `routine` is the `code_version` of a task or a step, and `call` is a digest of
    the routine and its arguments.
    """

    def __init__(self, cache: Cache, dependencies: Dependencies, memory_bytes: int) -> None:
        self.cache = cache
        self.dependencies = dependencies
        self._recent: LRUCache[str, Answer] = LRUCache(memory_bytes, getsizeof=_size_in_memory)
        self._call_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()  # guards both of the above
        self._manifests: dict[str, list[tuple[str, ...]]] = {}  # as they were last read

    def remember(self, routine: str, call: str, compute: Callable[[], Any]) -> Any:
        """Return a copy of a call's value, from memory, from disk or from `compute`."""
        answer = self._find_in_memory(call) or self._load_into_memory(routine, call, compute)
        note_use(answer.dependencies, answer.entries)
        return copy_result(answer.value)

    def recall_once(
        self, routine: str, call: str, compute: Callable[[], Any], is_valid: Callable[[Any], bool]
    ) -> Answer:
        """Return the answer of a call that a run makes only once, and so is neither kept in memory nor copied.

        A stored value that fails `is_valid` is computed again.
        """
        answer = self._find_or_compute(routine, call, compute, is_valid)
        note_use(answer.dependencies, answer.entries)
        return answer

    def _find_in_memory(self, call: str) -> Answer | None:
        """Within one run the dependencies do not change, so the call alone is the key."""
        with self._lock:
            return self._recent.get(call)

    def _load_into_memory(self, routine: str, call: str, compute: Callable[[], Any]) -> Answer:
        """Other threads that make the same call meanwhile wait for this one's answer."""
        with self._lock:
            call_lock = self._call_locks.setdefault(call, threading.Lock())
        with call_lock:
            answer = self._find_in_memory(call) or self._find_or_compute(routine, call, compute)
            if _size_in_memory(answer) <= self._recent.maxsize:
                with self._lock:
                    self._recent[call] = answer
        return answer

    def _find_or_compute(
        self, routine: str, call: str, compute: Callable[[], Any], is_valid: Callable[[Any], bool] = lambda _: True
    ) -> Answer:
        manifest = digest([self.dependencies.key(RECON), "manifest", routine])
        known_sets = self._manifests.get(manifest) or self._read_manifest(manifest)
        for dependencies in known_sets:
            try:
                key = self._entry_key(call, dependencies)
            except InputError:  # a tool is gone, which this call may not need
                continue
            stored = self.cache.read(key)
            if stored is None:
                continue
            (value, used_entries), size_bytes = stored
            if is_valid(value):
                return Answer(value, key, dependencies, (manifest, key, *used_entries.split()), size_bytes)

        value, dependencies, entries = _run_traced(compute)
        if dependencies not in known_sets:
            self.cache.write(f"{manifest}/{digest(dependencies)}", dependencies)
            self._read_manifest(manifest)
        key = self._entry_key(call, dependencies)
        size_bytes = self.cache.write(key, (value, " ".join(entries)))  # one string packs faster than many
        return Answer(value, key, dependencies, (manifest, key, *entries), size_bytes)

    def _read_manifest(self, manifest: str) -> list[tuple[str, ...]]:
        """A manifest is a folder with a file for each set, named by its digest, so that workers can add to it."""
        sets = []
        for name in self.cache.list_names(manifest):
            stored = self.cache.read(f"{manifest}/{name}")
            if stored is not None and digest(stored[0]) == name:
                sets.append(stored[0])
        self._manifests[manifest] = sets
        return sets

    def _entry_key(self, call: str, dependencies: tuple[str, ...]) -> str:
        states = [f"{name}={self.dependencies.key(name)}" for name in (RECON, *dependencies)]
        return digest([call, *states])


def _run_traced(compute: Callable[[], Any]) -> tuple[Any, tuple[str, ...], list[str]]:
    """The value of `compute`, and the dependencies and entries that it used, in order."""
    try:
        with tracing() as trace:
            value = compute()
    except Exception:  # the caller may catch this, and then depends on what led to it
        note_use(trace.dependencies, trace.entries)
        raise
    return value, tuple(sorted(trace.dependencies)), sorted(trace.entries)


def _size_in_memory(answer: Answer) -> int:
    return answer.size_bytes + _ANSWER_OVERHEAD_BYTES
