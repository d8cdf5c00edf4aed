import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from recon.pipelines.testing import render

# Linux carries the peak over from the parent process, except in this file.
PEAK = "import atexit, pathlib, sys; atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()))"
COMMAND = [sys.executable, "-c", "from recon.cli.main import main; main()"]


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """A rendered scene with these options, drawn once."""
    return cache(lambda **options: render(tmp_path_factory.mktemp("scene"), **options))


@pytest.fixture(scope="session", autouse=True)
def compiled(rendered):
    """Keep the compiling of kernels out of the figures."""
    for name in ("gluemap-fast", "grf", "epo"):
        subprocess.run([*COMMAND, "pipeline", name, rendered(views=12, width=320, overlap=0.95)], check=True)


@pytest.fixture
def once(benchmark):
    """Time one call."""
    return lambda function, *arguments, **keywords: benchmark.pedantic(function, arguments, keywords)


@pytest.fixture
def command(benchmark):
    """Time `recon` as a process of its own, and note its peak memory where Linux tells it."""

    def run(*arguments, rounds=1, env=None):
        line = [*COMMAND[:2], f"{PEAK}; {COMMAND[2]}" if sys.platform == "linux" else COMMAND[2], *map(str, arguments)]
        output = benchmark.pedantic(subprocess.check_output, (line,), {"text": True, "env": env}, rounds=rounds)
        if "VmHWM:" in output:
            benchmark.extra_info["megabytes"] = int(output.split("VmHWM:")[1].split()[0]) // 1024

    return run


@pytest.fixture(scope="session")
def scenes():
    if "RECON_SCENES" not in os.environ:
        pytest.skip("RECON_SCENES does not name the folder of real scenes")
    return Path(os.environ["RECON_SCENES"])


def pytest_terminal_summary(terminalreporter, config):
    for each in config._benchmarksession.benchmarks:
        terminalreporter.write_line(f"{each.name}: {each.stats.median:.2f} s {each.extra_info or ''}")
