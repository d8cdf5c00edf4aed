"""Progress bars, tables and a run's closing summary. File names and other users' text are never read as markup."""

import contextlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import rich.progress
from rich.console import Console

from recon.cli.listing import print_plugin_problems
from recon.core import Scene, Step
from recon.core.inventory import Inventory
from recon.pipelines import Progress
from recon.pipelines.catalogue import installed
from recon.plugins.common.results.diagnosis import explain_unregistered
from recon.plugins.common.results.models import mean_error, real_bundle
from recon.plugins.common.results.wording import list_names, run_notes

_stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_MAX_LISTED_LINES = 8  # of unregistered images, and again of reasons to pass over a file
_ROLE_NOUNS = {"image": "image", "video": "video", "mask": "mask", "depth": "depth file", "model": "model file"}
_VERDICT_COLOURS = {"sound": "green", "partial": "yellow", "unsound": "red"}


class _TerminalProgress(Progress, logging.Handler):
    """Shows a bar for the current step, and prints messages and log records above it."""

    def __init__(self, bars: rich.progress.Progress) -> None:
        logging.Handler.__init__(self)
        self.bars = bars
        self.bar = bars.add_task("starting", total=None)
        self.step = ""

    def begin(self, step: str) -> None:
        self.step = step
        self.bars.remove_task(self.bar)
        self.bar = self.bars.add_task(step, total=None)

    def advance(self, label: str, done: int, total: int) -> None:
        self.bars.update(self.bar, description=f"{self.step}: {label}", completed=done, total=total)

    def say(self, message: str) -> None:
        _stderr.print(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())


@contextlib.contextmanager
def progress_bars(verbose: bool = False) -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar if stderr is a terminal. recon's log goes above it, in full if `verbose`."""
    print_plugin_problems()
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    with rich.progress.Progress(*columns, console=_stderr, transient=True, disable=not _stderr.is_terminal) as bars:
        progress = _TerminalProgress(bars)
        progress.setLevel(logging.DEBUG if verbose else logging.INFO)
        logger = logging.getLogger("recon")
        logger.setLevel(logging.INFO)
        logger.addHandler(progress)
        try:
            yield progress
        finally:
            logger.removeHandler(progress)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print rows under their headings, in left-aligned columns."""
    cells = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = map(str.ljust, row, widths)
        _stdout.print("  ".join(padded).rstrip())


def print_summary(scene: Scene, folder: Path) -> None:
    """Print a finished run's timings, size, unused inputs and verdict, and where in `folder` its exports are."""
    steps = scene.extras["run"]["steps"]
    timings = [f"{step['kind']}.{step['name']} {step['seconds']:.1f} s" for step in steps]
    _stdout.print(", ".join(timings), style="dim")
    _print_model_size(scene)

    unregistered = explain_unregistered(scene)
    listed_reasons = list(unregistered.values())[:_MAX_LISTED_LINES]
    _print_inventory(scene.inputs, omitted_reasons=set(listed_reasons))
    _print_unregistered(unregistered)
    _print_verdict(scene)
    for step in steps:
        if step["kind"] == "export":
            _stdout.print(f"Exported {step['name']} to {folder / _main_output(step['name'])}")


def _print_model_size(scene: Scene) -> None:
    sizes = [len(views) for views in scene.poses.models]
    line = f"Registered {sum(sizes)} of {len(scene.views)} views"
    if len(sizes) > 1:
        line += f" in {len(sizes)} models of {', '.join(map(str, sizes))}"
    bundle = real_bundle(scene)
    line += f": {len(bundle.tracks):,} points"
    error = mean_error(bundle, decimals=2)
    if error is not None:
        line += f", mean reprojection error {error:.2f} px"
    _stdout.print(f"{line}.")


def _print_inventory(inputs: Inventory, omitted_reasons: set[str]) -> None:
    """Print how many files had each role, and which were passed over for a reason not in `omitted_reasons`."""
    if not len(inputs):
        return
    role_counts = Counter(inputs.role.tolist())
    amounts = [_count(role_counts[role], noun) for role, noun in _ROLE_NOUNS.items() if role_counts[role]]
    line = f"Read {', '.join(amounts)}"
    unused = inputs.select(inputs.role == "")
    if len(unused):
        line += f", and passed over {_count(len(unused), 'file')}"
    _stdout.print(f"{line}.")

    names_by_reason = defaultdict(list)
    for name, reason in zip(unused.name.tolist(), unused.reason.tolist(), strict=True):
        if reason not in omitted_reasons:
            names_by_reason[reason].append(name)
    # Masks and depth maps that match no image come first, as they were meant to be used.
    reasons = sorted(names_by_reason, key=lambda reason: ("no image" not in reason, -len(names_by_reason[reason])))
    for reason in reasons[:_MAX_LISTED_LINES]:
        _stdout.print(f"Passed over {list_names(names_by_reason[reason])}: {reason}.")
    if len(reasons) > _MAX_LISTED_LINES:
        _stdout.print("The report lists the other files.")


def _print_unregistered(reasons: Mapping[str, str]) -> None:
    for name in list(reasons)[:_MAX_LISTED_LINES]:
        _stdout.print(f"Did not register {name}: {reasons[name]}.")
    if len(reasons) > _MAX_LISTED_LINES:
        _stdout.print(f"Did not register {_count(len(reasons) - _MAX_LISTED_LINES, 'more image')}.")


def _print_verdict(scene: Scene) -> None:
    assessment = scene.assessment
    if assessment is None:
        return
    _stdout.print(assessment.summary, style=_VERDICT_COLOURS[assessment.verdict])
    for note in run_notes(scene):
        _stdout.print(note)
    for advice in assessment.advice:
        if advice not in assessment.summary:
            _stdout.print(advice)


def _main_output(exporter: str) -> str:
    """The subfolder that holds an exporter's declared files, or else the first of them; empty if it declares none."""
    stage = installed().find("export", exporter)
    if not (issubclass(stage, Step) and stage.files):
        return ""
    return os.path.commonpath(stage.files) or stage.files[0]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
