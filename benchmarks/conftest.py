"""Fixtures that render scenes, time commands and print the results."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from recon.pipelines.testing import render

RUN_RECON = "from recon.cli.main import main; main()"
# Linux carries the peak memory over from the parent process, except in this file.
PRINT_STATUS_AT_EXIT = (
    "import atexit, pathlib, sys; atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()))"
)


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """A function that renders a scene with the given options, once for the session, and returns its folder."""
    return cache(lambda **options: render(tmp_path_factory.mktemp("scene"), **options))


@pytest.fixture(scope="session", autouse=True)
def compile_kernels(rendered):
    """Keep the compiling of kernels out of the figures."""
    scene = rendered(views=12, width=320, overlap=0.95)
    for name in ("gluemap-fast", "grf", "epo"):
        subprocess.run([sys.executable, "-c", RUN_RECON, "pipeline", name, scene], check=True)


@pytest.fixture
def once(benchmark):
    """A function that times one call of another, and returns its result."""
    return lambda function, *arguments, **keywords: benchmark.pedantic(function, arguments, keywords)


@pytest.fixture
def command(benchmark):
    """A function that times `recon` as a process of its own and, on Linux, records its peak memory."""

    def run(*arguments, rounds=1, env=None):
        script = f"{PRINT_STATUS_AT_EXIT}; {RUN_RECON}" if sys.platform == "linux" else RUN_RECON
        line = [sys.executable, "-c", script, *map(str, arguments)]
        output = benchmark.pedantic(subprocess.check_output, (line,), {"text": True, "env": env}, rounds=rounds)
        if "VmHWM:" in output:
            kilobytes = output.split("VmHWM:")[1].split()[0]
            benchmark.extra_info["megabytes"] = int(kilobytes) // 1024

    return run


@pytest.fixture(scope="session")
def scenes():
    """The folder of real scenes."""
    if "RECON_SCENES" not in os.environ:
        pytest.skip("RECON_SCENES does not name the folder of real scenes")
    return Path(os.environ["RECON_SCENES"])


def pytest_terminal_summary(terminalreporter, config):
    for result in config._benchmarksession.benchmarks:
        terminalreporter.write_line(f"{result.name}: {result.stats.median:.2f} s {result.extra_info or ''}")
