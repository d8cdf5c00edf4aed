"""What is installed, in words: for `recon plugins`, `recon pipelines` and the reference page."""

import ast
import dataclasses
import inspect
import itertools
import sys
import typing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from recon.core import Stage, Step
from recon.core.registry import Registry


@dataclass(frozen=True)
class Option:
    """One field of a stage."""

    name: str
    default: str
    text: str


@dataclass(frozen=True)
class Description:
    """One stage."""

    kind: str
    name: str
    text: str
    flow: str
    """What a step needs and gives."""
    options: list[Option]
    missing: str | None


def describe_stages(registry: Registry) -> list[Description]:
    """Every stage, by kind."""
    return [_describe(name, cls) for stages in registry.stages.values() for name, cls in stages.items()]


def reference_page(registry: Registry) -> str:
    """The Markdown of docs/stages.md."""
    lines = ["# Stages and options", "", "Made from the code by `recon plugins --markdown`. Set an option with"]
    lines += ["`--set KIND.NAME.OPTION=VALUE`, or in a pipeline's file."]
    for kind, stages in itertools.groupby(describe_stages(registry), lambda each: each.kind):
        lines += ["", f"## {kind}"]
        told: dict[Option, str] = {}
        for stage in stages:
            lines += ["", f"### {kind}.{stage.name}", "", f"{stage.text} {stage.flow}".strip()]
            for other, same in itertools.groupby([o for o in stage.options if o in told], told.get):
                lines += ["", f"As for {kind}.{other}: " + ", ".join(f"`{option.name}`" for option in same) + "."]
            if new := [option for option in stage.options if option not in told]:
                lines += ["", "| Option | Default | Meaning |", "|---|---|---|"]
                lines += [f"| `{o.name}` | {o.default and f'`{o.default}`'} | {o.text} |" for o in new]
                told |= dict.fromkeys(new, stage.name)
    return "\n".join(lines) + "\n"


def _describe(name: str, cls: type[Stage]) -> Description:
    texts = {key: text for base in reversed(cls.__mro__) for key, text in _field_docstrings(base).items()}
    options = []
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        choices = typing.get_args(field.type) if typing.get_origin(field.type) is typing.Literal else ()
        text = texts.get(field.name, "") + (f" One of: {', '.join(map(str, choices))}." if choices else "")
        options.append(
            Option(field.name, "" if field.default in (None, dataclasses.MISSING) else str(field.default), text)
        )
    parts = {"Needs": cls.needs, "Gives": cls.gives} if issubclass(cls, Step) else {}
    flow = " ".join(f"{verb} {', '.join(names)}." for verb, names in parts.items() if names)
    # A class's attributes hold its defaults, so this works even where an option is required.
    return Description(
        cls.kind, name, " ".join((cls.__doc__ or "").split()), flow, options, object.__new__(cls).missing()
    )


def _field_docstrings(cls: type) -> dict[str, str]:
    """The string under each field, which Python does not keep."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if not (file and file.endswith(".py") and inspect.get_annotations(cls)):
        return {}
    return {
        ast.unparse(field.target): " ".join(str(text.value.value).split())
        for field, text in itertools.pairwise(_class_bodies(file).get(cls.__name__, []))
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr) and isinstance(text.value, ast.Constant)
    }


@cache
def _class_bodies(file: str) -> dict[str, list[ast.stmt]]:
    return {node.name: node.body for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.ClassDef)}
