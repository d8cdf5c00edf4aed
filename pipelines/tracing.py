"""Noting what a computation depends on, as it runs."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Trace:
    """What a computation has used, also through its tasks and through answers that came from the cache."""

    stages: set[str] = field(default_factory=set)
    """Each KIND.NAME that it asked `context.stage` for."""
    entries: set[str] = field(default_factory=set)
    """The keys of the cache's entries."""


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    """Gather what this thread passes to `note_use`. An enclosing trace does not see it."""
    trace = Trace()
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def note_use(stages: Iterable[str] = (), entries: Iterable[str] = ()) -> None:
    """Add to this thread's innermost trace, if it has one."""
    if trace := _current.get():
        trace.stages.update(stages)
        trace.entries.update(entries)
