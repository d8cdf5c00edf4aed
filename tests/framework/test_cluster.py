"""A real Dask scheduler and two worker processes, on 127.0.0.1."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass

import pytest
from support import assert_same_model, recon

from recon import pipelines
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.runner import prepare
from recon.pipelines.scheduler import connect
from recon.pipelines.testing.simulated import Simulated

pytest.importorskip("distributed")


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    """The address, and the workers. The second has a GPU as far as Dask knows."""
    import distributed

    address, dask = free_address(), [sys.executable, "-m", "dask"]
    worker = [*dask, "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    worker += ["--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
    scheduler = [*dask, "scheduler", "--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [subprocess.Popen(command) for command in (scheduler, worker, [*worker, "--resources", "GPU=1"])]
    try:
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@dataclass
class Killer(pipelines.Progress):
    """Kills a worker in the middle of matching."""

    victim: subprocess.Popen

    def advance(self, label, done, total):
        if label == "matching" and done == 3:
            self.victim.send_signal(signal.SIGKILL)


def test_the_same_model_also_if_a_worker_is_killed(cluster, room, finished, tmp_path):
    address, workers = cluster
    assert recon("pipeline", "gluemap-fast", room, "--out", tmp_path / "whole", "--scheduler", address).returncode == 0
    assert_same_model(pipelines.load(tmp_path / "whole"), pipelines.load(finished))
    scene = pipelines.run("gluemap-fast", room, tmp_path / "hurt", scheduler=address, progress=Killer(workers[0]))
    assert workers[0].wait(10) == -signal.SIGKILL
    assert_same_model(scene, pipelines.load(finished))


def test_networks_run_where_the_gpu_is(cluster, tmp_path):
    address, workers = cluster
    tools = {spec.kind: tool for spec, tool in prepare("gluemap-fast").tools}
    with connect(address, [tmp_path]) as executor:
        context = RunContext(Setup(tmp_path, tmp_path, tools), executor)
        assert set(context.map("network", lambda _: os.getpid(), [()] * 20, Simulated())) == {workers[1].pid}
        assert workers[0].pid in context.map("stereo", lambda _: os.getpid(), [()] * 50, tools["depth"])
        learned = RunContext(Setup(tmp_path, tmp_path, tools | {"backbone": Simulated()}), executor)
        assert set(learned.map("depth", lambda _: os.getpid(), [()] * 20, tools["depth"])) == {workers[1].pid}
        assert workers[0].pid in context.map("other", lambda _: os.getpid(), [()] * 50, tools["features"])


def test_an_unreachable_scheduler(room, tmp_path):
    result = recon("pipeline", "gluemap-fast", room, "--out", tmp_path, "--scheduler", free_address())
    assert result.returncode == 2
    assert "Cannot reach a Dask scheduler" in result.stderr and "Traceback" not in result.stderr
