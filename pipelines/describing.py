"""The installed stages and their options as text, for `recon plugins` and the reference page."""

import ast
import dataclasses
import inspect
import itertools
import sys
import typing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from recon.core import Stage, Step
from recon.core.registry import Registry

_PAGE_HEADER = (
    "# Stages and options",
    "",
    "Made from the code by `recon plugins --markdown`. Set an option with",
    "`--set KIND.NAME.OPTION=VALUE`, or in a pipeline's file.",
)


@dataclass(frozen=True)
class OptionDescription:
    """One option of a stage, as text."""

    name: str
    default: str
    """Empty if the option is required, or None by default."""
    text: str
    """The field's docstring on one line, and its choices if it has any."""


@dataclass(frozen=True)
class StageDescription:
    """One stage, as text."""

    kind: str
    name: str
    text: str
    """The class's docstring on one line."""
    needs_and_gives: str
    """The parts of the Scene that a step needs and gives, in sentences. Empty for a tool."""
    options: list[OptionDescription]
    missing: str | None
    """What must be installed before it can run, if anything."""


def describe_stages(registry: Registry) -> list[StageDescription]:
    """Describe every stage of a registry, grouped by kind."""
    return [_describe_stage(name, cls) for stages in registry.stages.values() for name, cls in stages.items()]


def format_reference_page(registry: Registry) -> str:
    """Return the Markdown of docs/stages.md."""
    lines = list(_PAGE_HEADER)
    for kind, stages in itertools.groupby(describe_stages(registry), lambda stage: stage.kind):
        lines += ["", f"## {kind}"]
        first_stage_with: dict[OptionDescription, str] = {}
        for stage in stages:
            lines += _format_stage(stage, first_stage_with)
            for option in stage.options:
                first_stage_with.setdefault(option, stage.name)
    return "\n".join(lines) + "\n"


def _format_stage(stage: StageDescription, first_stage_with: dict[OptionDescription, str]) -> list[str]:
    """A stage's section. For an option that an earlier stage has too, it only names that stage."""
    lines = ["", f"### {stage.kind}.{stage.name}", "", f"{stage.text} {stage.needs_and_gives}".strip()]
    repeated = [option for option in stage.options if option in first_stage_with]
    for earlier, options in itertools.groupby(repeated, first_stage_with.get):
        names = ", ".join(f"`{option.name}`" for option in options)
        lines += ["", f"As for {stage.kind}.{earlier}: {names}."]

    new = [option for option in stage.options if option not in first_stage_with]
    if new:
        lines += ["", "| Option | Default | Meaning |", "|---|---|---|"]
    for option in new:
        default = f"`{option.default}`" if option.default else ""
        lines.append(f"| `{option.name}` | {default} | {option.text} |")
    return lines


def _describe_stage(name: str, cls: type[Stage]) -> StageDescription:
    docstrings: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        docstrings |= _read_field_docstrings(base)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    options = [_describe_option(field, docstrings.get(field.name, "")) for field in fields]

    parts = {"Needs": cls.needs, "Gives": cls.gives} if issubclass(cls, Step) else {}
    needs_and_gives = " ".join(f"{verb} {', '.join(names)}." for verb, names in parts.items() if names)
    # An uninitialized instance reads its defaults from the class, so this works even where an option is required.
    missing = object.__new__(cls).missing()
    return StageDescription(cls.kind, name, _on_one_line(cls.__doc__ or ""), needs_and_gives, options, missing)


def _describe_option(field: dataclasses.Field[Any], text: str) -> OptionDescription:
    if typing.get_origin(field.type) is typing.Literal:
        choices = ", ".join(map(str, typing.get_args(field.type)))
        text += f" One of: {choices}."
    default = "" if field.default in (None, dataclasses.MISSING) else str(field.default)
    return OptionDescription(field.name, default, text)


def _read_field_docstrings(cls: type) -> dict[str, str]:
    """Read the string under each of a class's own fields from its source, because Python does not keep them."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if not (file and file.endswith(".py") and inspect.get_annotations(cls)):
        return {}
    docstrings = {}
    body = _parse_class_bodies(file).get(cls.__name__, [])
    for statement, following in itertools.pairwise(body):
        match statement, following:
            case ast.AnnAssign(target=field), ast.Expr(value=ast.Constant(value=text)):
                docstrings[ast.unparse(field)] = _on_one_line(str(text))
    return docstrings


@cache
def _parse_class_bodies(file: str) -> dict[str, list[ast.stmt]]:
    module = ast.parse(Path(file).read_bytes())
    return {node.name: node.body for node in module.body if isinstance(node, ast.ClassDef)}


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
