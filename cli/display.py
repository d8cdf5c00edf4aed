"""Progress bars and the closing summary. Users' text is never read as markup."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import rich.progress
from rich.console import Console

from recon.cli.listing import name_broken_plugins
from recon.core import Scene
from recon.core.inventory import Inventory
from recon.pipelines import Progress
from recon.plugins.common.results.diagnosis import explain_unregistered
from recon.plugins.common.results.models import real_bundle

out, err = (
    Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True) for stderr in (False, True)
)
_MOST_LISTED = 8
_MOST_NAMED = 3  # of the files that are passed over for one reason
_ROLE_NOUNS = {"depth": "depth file", "model": "model file"}


class _Bars(Progress, logging.Handler):
    def __init__(self, bars: rich.progress.Progress) -> None:
        logging.Handler.__init__(self)
        self.bars, self.bar, self.step = bars, bars.add_task("starting", total=None), ""

    def begin(self, step: str) -> None:
        self.step = step
        self.bars.remove_task(self.bar)
        self.bar = self.bars.add_task(step, total=None)

    def advance(self, label: str, done: int, total: int) -> None:
        self.bars.update(self.bar, description=f"{self.step}: {label}", completed=done, total=total)

    def say(self, message: str) -> None:
        err.print(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())


@contextlib.contextmanager
def progress_bars(verbose: bool = False) -> Iterator[Progress]:
    """A bar for the step at hand, on a terminal. recon's log goes above it, and with `verbose` every decision."""
    name_broken_plugins()
    columns = rich.progress.TextColumn("{task.description}", markup=False), rich.progress.BarColumn()
    clock = rich.progress.MofNCompleteColumn(), rich.progress.TimeElapsedColumn()
    with rich.progress.Progress(*columns, *clock, console=err, transient=True, disable=not err.is_terminal) as bars:
        handler, logger = _Bars(bars), logging.getLogger("recon")
        logger.setLevel(logging.INFO)
        handler.setLevel(logging.DEBUG if verbose else logging.INFO)
        logger.addHandler(handler)
        try:
            yield handler
        finally:
            logger.removeHandler(handler)


def print_table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Rows under their headings."""
    cells = [list(map(str, row)) for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        out.print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_summary(scene: Scene, folder: Path) -> None:
    """What came of a run, and where it is."""
    steps, bundle, sizes = scene.extras["run"]["steps"], real_bundle(scene), list(map(len, scene.poses.models))
    out.print(", ".join(f"{step['kind']}.{step['name']} {step['seconds']:.1f} s" for step in steps), style="dim")
    parts = f" in {len(sizes)} models of {', '.join(map(str, sizes))}" if len(sizes) > 1 else ""
    error = f", mean reprojection error {bundle.errors.mean():.2f} px" if len(bundle.tracks) else ""
    out.print(f"Registered {sum(sizes)} of {len(scene.views)} views{parts}: {len(bundle.tracks):,} points{error}.")
    exports = [step["name"] for step in steps if step["kind"] == "export"]
    left_out = explain_unregistered(scene)
    _print_inventory(scene.inputs, said=set(list(left_out.values())[:_MOST_LISTED]))
    for name, reason in list(left_out.items())[:_MOST_LISTED]:
        out.print(f"Left out {name}: {reason}.")
    if len(left_out) > _MOST_LISTED:
        out.print(f"Left out {_count(len(left_out) - _MOST_LISTED, 'more image')}.")
    if found := scene.assessment:
        out.print(found.summary, style={"sound": "green", "partial": "yellow", "unsound": "red"}[found.verdict])
        notes = dict.fromkeys(note.text for note in scene.notes if not note.image)
        for line in [*notes, *(each for each in found.advice if each not in found.summary)]:
            out.print(line)
    places = {"colmap": f"Model: {folder / 'sparse' / '0'}", "report": f"Report: {folder / 'report.html'}"}
    for name in exports:
        out.print(places.get(name, f"Exported {name} to {folder}"))


def _print_inventory(inputs: Inventory, said: set[str]) -> None:
    """How many files had each role, and which were passed over, but for reasons that are `said` elsewhere."""
    if not len(inputs):
        return
    roles, passed = Counter(inputs.role.tolist()), inputs.select(inputs.role == "")
    used = [_count(roles[role], _ROLE_NOUNS.get(role, role)) for role in ("image", "video", "mask", "depth", "model")]
    rest = f", and passed over {_count(len(passed), 'file')}" if len(passed) else ""
    out.print(f"Read {', '.join(each for each in used if not each.startswith('0'))}{rest}.")
    by_reason = defaultdict(list)
    for name, reason in zip(passed.name.tolist(), passed.reason.tolist(), strict=True):
        if reason not in said:
            by_reason[reason].append(name)
    # Masks and depth maps that match no image come first, as they were meant to be used.
    reasons = sorted(by_reason, key=lambda reason: ("no image" not in reason, -len(by_reason[reason])))
    for reason in reasons[:_MOST_LISTED]:
        names = by_reason[reason]
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        out.print(f"Passed over {', '.join(names[:_MOST_NAMED])}{more}: {reason}.")
    if len(reasons) > _MOST_LISTED:
        out.print("report.json lists the others under `files`.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
