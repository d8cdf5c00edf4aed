"""How a run spreads its work, and how much memory that takes."""

import threading
import time
from dataclasses import dataclass

import pytest
from support import render, run_steps

from recon.core import Refiner
from recon.geometry.parallel import in_parts
from recon.pipelines.catalogue import installed
from recon.pipelines.memory import answer_budget_bytes
from recon.pipelines.testing import running_on


def identify_thread(context):
    time.sleep(0.02)  # so that the pool starts all the threads that it may
    return threading.get_ident()


def count_parts():
    parts = []
    in_parts(parts.append, 100, min_part_size=1)
    return len(parts)


@dataclass(frozen=True)
class CountThreads(Refiner):
    needs = ()

    def run(self, scene, context):
        threads = set(context.map("", identify_thread, [()] * 16))
        return scene.replace(extras={"tasks": len(threads), "parts": count_parts()})


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_limits_the_tasks_and_the_split_loops_of_one_run(tmp_path, monkeypatch, threads):
    monkeypatch.setattr("recon.geometry.parallel.core_count", lambda: 8)
    monkeypatch.setitem(installed().stages["refine"], "count", CountThreads)
    folder = render(tmp_path / "scene", views=3, width=128)
    options = {"source.model.path": folder / "truth"}
    extras = run_steps("source.model refine.count", folder, tmp_path / "out", options=options, threads=threads).extras
    assert extras["tasks"] == extras["parts"] == threads
    assert count_parts() == 8


@pytest.mark.parametrize(("limit", "expected"), [("max", 1_500_000_000), ("800000000", 100_000_000)])
def test_the_memory_cache_is_capped_and_fits_a_container(tmp_path, monkeypatch, limit, expected):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr("recon.pipelines.memory._CGROUP_LIMIT_FILES", [tmp_path / "memory.max"])
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 1 << 24, "SC_PAGE_SIZE": 4096}.get)
    assert answer_budget_bytes(is_worker=False) == expected
    assert answer_budget_bytes(is_worker=True) == min(expected, 256 << 20)


@pytest.mark.parametrize("count", [None, 1000])
def test_map_reads_its_arguments_as_it_goes(tmp_path, count):
    read, reports = [], []

    def arguments():
        for number in range(1000):
            read.append(number)
            yield (number,)

    with running_on(tmp_path) as context:
        context.progress.advance = lambda _, done, total: reports.append((done, total, len(read)))
        assert context.map("", lambda _, number: number, arguments(), count=count) == list(range(1000))
    assert max(read_so_far - done for done, _, read_so_far in reports) <= 256
    assert all(total == (count or read_so_far) for _, total, read_so_far in reports)
    assert reports[-1] == (1000, 1000, 1000)
