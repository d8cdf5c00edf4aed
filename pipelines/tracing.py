"""Tracing which tools, stages and cache entries a computation uses, as it runs."""

import contextlib
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Trace:
    """What a computation has used, also through its tasks and through answers that came from the cache."""

    dependencies: set[str] = field(default_factory=set)
    """The tools and stages that it asked the context for, named as `Dependencies.key` takes them."""
    entries: set[str] = field(default_factory=set)
    """The keys of the cache's entries, which pruning must keep."""


_innermost: ContextVar[Trace | None] = ContextVar("trace", default=None)
_open_traces: set[Trace] = set()  # of all threads


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    """Yield a trace that gathers what this thread passes to `note_use`. An enclosing trace does not see that."""
    trace = Trace()
    token = _innermost.set(trace)
    _open_traces.add(trace)
    try:
        yield trace
    finally:
        _open_traces.discard(trace)
        _innermost.reset(token)


def note_use(dependencies: Collection[str] = (), entries: Collection[str] = ()) -> None:
    """Add to this thread's innermost trace.

    A thread without one may have been started by any computation, so it adds to every open trace.
    """
    innermost = _innermost.get()
    for trace in (innermost,) if innermost else tuple(_open_traces):
        trace.dependencies.update(dependencies)
        trace.entries.update(entries)
