"""Combinations of the installed stages, to test that they are interchangeable. Installing a plugin adds it to them."""

import dataclasses
import itertools
from typing import Any

from recon.core import InputError
from recon.pipelines.catalogue import installed
from recon.pipelines.runner import prepare

Choice = dict[str, str]
"""A stage's name for each of some kinds, as the `use` of a run of gluemap-fast."""

CROSSED = ("cluster", "merge", "tracks", "refine")
"""The kinds whose stages are combined in every way."""


def ready(kind: str) -> list[str]:
    """Return the names of the stages of a kind that can run as they are: with no option set, and nothing to install."""
    classes: dict[str, Any] = installed().stages[kind]
    return [name for name, cls in classes.items() if _has_all_defaults(cls) and not cls().missing()]


def combinations() -> list[Choice]:
    """Return every choice of one ready stage for each crossed kind, with the geometric or the simulated backbone."""
    names_by_kind = {"backbone": ["geometric", "simulated"]} | {kind: ready(kind) for kind in CROSSED}
    return [dict(zip(names_by_kind, names, strict=True)) for names in itertools.product(*names_by_kind.values())]


def refusal(choice: Choice) -> str | None:
    """Return the message with which the planner refuses a combination, or None if it accepts it."""
    try:
        prepare("gluemap-fast", use=choice)
    except InputError as error:
        return str(error)
    return None


def covering_pairs(choices: list[Choice]) -> list[Choice]:
    """Greedily pick a few of the choices, so that every two stages that occur together still do in one of them."""
    pairs = [set(itertools.combinations(choice.items(), 2)) for choice in choices]
    uncovered = set().union(*pairs)
    chosen = []
    while uncovered:
        best = max(range(len(choices)), key=lambda row: len(pairs[row] & uncovered))
        uncovered -= pairs[best]
        chosen.append(choices[best])
    return chosen


def _has_all_defaults(cls: Any) -> bool:
    return all(field.default is not dataclasses.MISSING for field in dataclasses.fields(cls))
