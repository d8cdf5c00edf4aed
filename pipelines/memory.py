"""How much memory the answers that a process keeps at hand may take."""

import contextlib
import os
from pathlib import Path

_MAX_RUN_BYTES = 1_500_000_000  # with this much, 10,000 views still run in 6 GB
_MAX_WORKER_BYTES = 256 << 20  # a machine may have a worker process for each core, each serving several runs
_MEMORY_FRACTION = 1 / 8  # the rest is for the scene, the tasks at work and other programs
_ASSUMED_MEMORY_BYTES = 4 << 30  # where the system does not tell
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")  # v2 and v1


def answer_budget_bytes(is_worker: bool) -> int:
    """Return the size of the memory cache, for a run's own process or for a worker process."""
    max_bytes = _MAX_WORKER_BYTES if is_worker else _MAX_RUN_BYTES
    return min(int(_MEMORY_FRACTION * _total_memory_bytes()), max_bytes)


def _total_memory_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    try:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):  # as on Windows
        total = _ASSUMED_MEMORY_BYTES
    for file in _CGROUP_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # without a limit the file is absent, or says "max"
            total = min(total, int(Path(file).read_text()))
    return total
