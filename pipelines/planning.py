"""Reading a pipeline's file, and building its stages into a plan that is known to work."""

import dataclasses
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from recon.core import InputError, Stage, Step
from recon.core.errors import unknown
from recon.core.registry import Registry
from recon.core.stages import STEP_KINDS, TOOL_KINDS
from recon.pipelines.defaults import DEFAULT_TOOLS

Options = dict[tuple[str, str], dict[str, Any]]
"""The options that are set, by their stage's kind and name."""

_FILE_KEYS = ("description", "steps", "tools", "options")


@dataclass(frozen=True)
class Spec:
    """A stage as a pipeline names it. It prints as KIND.NAME."""

    kind: str
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that the pipeline's file sets."""

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}"


@dataclass(frozen=True)
class Pipeline:
    """A pipeline by the names of its stages."""

    name: str
    description: str
    specs: tuple[Spec, ...]
    """The steps in order, then a tool of each kind."""

    def names(self, kind: str) -> list[str]:
        """List the names of its stages of one kind, in order."""
        return [spec.name for spec in self.specs if spec.kind == kind]

    def with_specs(self, specs: Iterable[Spec]) -> Self:
        """Return a copy with other stages."""
        return dataclasses.replace(self, specs=tuple(specs))


@dataclass(frozen=True)
class Plan:
    """A pipeline with its stages built."""

    name: str
    steps: tuple[tuple[Spec, Step], ...]
    """The steps in order."""
    tools: tuple[tuple[Spec, Stage], ...]
    """A tool of each kind."""
    options: Options
    """All that the file and the user have set, also for the stages' delegates."""


def load_pipeline(name: str | Path, registry: Registry) -> Pipeline:
    """Load an installed pipeline by its name, or any pipeline from the path of its TOML file."""
    path = registry.pipelines.get(str(name), Path(name))
    if path.suffix.lower() != ".toml":
        raise unknown("pipeline", str(name), registry.pipelines)
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the pipeline {path}: {error}.") from None
    _refuse_unknown(f"key in {path.name}", content, _FILE_KEYS)
    try:
        steps, tools, unused_options = _parse_stages(content)
    except (KeyError, AttributeError, TypeError, ValueError):
        raise InputError(
            f'{path} needs a list such as steps = ["source.auto", ...]. It may also have a table [tools] '
            'of lines such as features = "sift", and tables [options.KIND.NAME].'
        ) from None
    _refuse_unknown("kind of tool", [spec.kind for spec in tools], TOOL_KINDS)
    _refuse_unknown("kind of step", [spec.kind for spec in steps], STEP_KINDS)
    for kind, stage in unused_options:
        registry.find(kind, stage)  # a misspelt name gets the more helpful message
        raise InputError(f"{path} sets options for {kind}.{stage}, which it does not use.")
    return Pipeline(path.stem, str(content.get("description", "")), (*steps, *tools))


def plan(pipeline: Pipeline, settings: Mapping[str, Any], registry: Registry) -> Plan:
    """Build a pipeline as `build` does, and check that each step gets what it needs from an earlier one."""
    planned = build(pipeline, settings, registry)
    if len(pipeline.names("source")) != 1:
        raise InputError("A pipeline has exactly one source.")
    given: set[str] = set()
    for spec, step in planned.steps:
        for part in step.needs:
            if part in given:
                continue
            advice = _suggest_steps_that_give(part, registry)
            if part == "poses" and spec.kind == "assess":  # a step that the user may never have listed
                raise InputError(f"No step of {pipeline.name} gives poses. {advice}")
            raise InputError(f"{spec} needs {part}, which no step before it gives. {advice}")
        given.update(step.gives)
    return planned


def build(pipeline: Pipeline, settings: Mapping[str, Any], registry: Registry) -> Plan:
    """Build every stage of a pipeline. `settings` holds values by KIND.NAME.OPTION, which override the file's.

    Raises InputError for a bad option, a setting that would have no effect, or a stage that is not installed.
    """
    options = _merge_options(pipeline, settings)
    stages = {(kind, name): registry.build(kind, name, given) for (kind, name), given in options.items()}
    listed = [(spec, stages[spec.kind, spec.name]) for spec in pipeline.specs]
    used = [(spec.kind, name) for spec, stage in listed for name in (spec.name, *stage.delegates)]
    for kind, name in stages:
        if (kind, name) not in used:
            instead = " and ".join(f"{kind}.{other}" for other in pipeline.names(kind)) or f"no {kind} stage"
            raise InputError(f"Setting {kind}.{name} would have no effect: {pipeline.name} uses {instead}. See --use.")
    for kind, name in used:
        stage = stages.get((kind, name)) or registry.build(kind, name, {})
        advice = stage.missing()
        if advice:
            raise InputError(f"{kind}.{name} is not installed. {advice}")
    return Plan(
        name=pipeline.name,
        steps=tuple((spec, stage) for spec, stage in listed if isinstance(stage, Step)),
        tools=tuple((spec, stage) for spec, stage in listed if not isinstance(stage, Step)),
        options={key: given for key, given in options.items() if given},
    )


def _parse_stages(content: Mapping[str, Any]) -> tuple[list[Spec], list[Spec], Options]:
    """The steps and the tools of a pipeline's file, and the options that belong to neither."""
    options: Options = {}
    for kind, by_name in content.get("options", {}).items():
        for name, given in by_name.items():
            options[kind, name] = dict(given)

    def take_spec(kind: str, name: str) -> Spec:
        return Spec(kind, name, options.pop((kind, name), {}))

    steps = [take_spec(*step.split(".", 1)) for step in content["steps"]]
    tool_names = DEFAULT_TOOLS | content.get("tools", {})
    tools = [take_spec(kind, name) for kind, name in tool_names.items()]
    return steps, tools, options


def _refuse_unknown(what: str, names: Iterable[str], valid: tuple[str, ...]) -> None:
    for name in names:
        if name not in valid:
            raise unknown(what, name, valid)


def _merge_options(pipeline: Pipeline, settings: Mapping[str, Any]) -> Options:
    """The options of each stage that the pipeline lists or that a setting names."""
    options = {(spec.kind, spec.name): dict(spec.options) for spec in pipeline.specs}
    for key, value in settings.items():
        if key.count(".") != 2:
            raise InputError(f"An option is named KIND.NAME.OPTION, such as cluster.mst.local_size, not {key!r}.")
        kind, name, option = key.split(".")
        options.setdefault((kind, name), {})[option] = value
    return options


def _suggest_steps_that_give(part: str, registry: Registry) -> str:
    steps = [
        f"{kind}.{name}"
        for kind in STEP_KINDS
        for name, cls in registry.stages[kind].items()
        if part in getattr(cls, "gives", ())
    ]
    return f"These do: {', '.join(steps)}."
