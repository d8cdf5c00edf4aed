"""Combinations of the installed stages. A new plugin joins them by being installed."""

import dataclasses
import itertools
from typing import Any

from recon.core import InputError
from recon.pipelines.catalogue import installed
from recon.pipelines.runner import prepare

Choice = dict[str, str]
"""A `use` for gluemap-fast."""

CROSSED = ("cluster", "merge", "tracks", "refine")


def ready(kind: str) -> list[str]:
    """The stages of a kind that are installed and can be built with no option."""
    classes: dict[str, Any] = installed().stages[kind]
    plain = [
        n for n, cls in classes.items() if all(f.default is not dataclasses.MISSING for f in dataclasses.fields(cls))
    ]
    return [name for name in plain if not classes[name]().missing()]


def combinations() -> list[Choice]:
    """Every way to choose one stage of each crossed kind, with the geometric or the simulated backbone."""
    axes = {"backbone": ["geometric", "simulated"]} | {kind: ready(kind) for kind in CROSSED}
    return [dict(zip(axes, names, strict=True)) for names in itertools.product(*axes.values())]


def refusal(choice: Choice) -> str | None:
    """Why the planner refuses a combination, if it does."""
    try:
        prepare("gluemap-fast", use=choice)
    except InputError as error:
        return str(error)
    return None


def covering_pairs(choices: list[Choice]) -> list[Choice]:
    """A few of them that hold every two stages which any of them holds."""
    pairs = [set(itertools.combinations(choice.items(), 2)) for choice in choices]
    waiting, chosen = set().union(*pairs), []
    while waiting:
        best = max(range(len(choices)), key=lambda row: len(pairs[row] & waiting))
        waiting -= pairs[best]
        chosen.append(choices[best])
    return chosen
