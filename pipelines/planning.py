"""From a pipeline's file and the user's changes to a plan that is known to work."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recon.core import InputError, Stage, Step
from recon.core.errors import unknown
from recon.core.registry import Registry
from recon.core.stages import STEP_KINDS, TOOL_KINDS

DEFAULT_TOOLS = {"features": "sift", "matcher": "nearest", "judge": "geometric", "backbone": "auto", "depth": "auto"}
DEFAULT_STEPS = {"graph": "auto", "calibrate": "auto", "assess": "auto"}
_FRAME_STEP = "refine", "level"  # it sets the frame, which is the same whatever refines the model
_POSE_KINDS = ("retrieve", "graph", "calibrate", "cluster", "merge", "map")


@dataclass(frozen=True)
class Spec:
    """A stage as a pipeline names it."""

    kind: str
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}"


@dataclass(frozen=True)
class Pipeline:
    """Steps in order, and a tool of each kind."""

    name: str
    description: str
    specs: tuple[Spec, ...]

    def using(self, kind: str, names: Sequence[str]) -> "Pipeline":
        """With these stages in place of those of their kind. A stage that was there keeps its options.

        The step that sets the frame stays, after them, unless there are none.
        """
        if kind not in STEP_KINDS + TOOL_KINDS:
            raise unknown("kind of stage", kind, STEP_KINDS + TOOL_KINDS)
        if kind in TOOL_KINDS and len(names) != 1:
            raise InputError(f"A pipeline has exactly one {kind} tool.")
        old = {spec.name: spec for spec in self.specs if spec.kind == kind}
        if names and kind == _FRAME_STEP[0] and _FRAME_STEP[1] in old.keys() - names:
            names = [*names, _FRAME_STEP[1]]
        if list(names) == [name for name in old if name in names]:  # some are only left out
            specs = [spec for spec in self.specs if spec.kind != kind or spec.name in names]
            return Pipeline(self.name, self.description, tuple(specs))
        order, specs = (STEP_KINDS + TOOL_KINDS).index, []
        places = [i for i, spec in enumerate(self.specs) if spec.kind == kind]
        places = places or [next((i for i, s in enumerate(self.specs) if order(s.kind) > order(kind)), len(self.specs))]
        # A stage that is listed twice, such as a merge after a link, is replaced both times.
        places = places if len(old) == 1 else places[:1]
        for index, spec in enumerate([*self.specs, None]):
            if index in places:
                specs += [old.get(name, Spec(kind, name)) for name in names]
            if spec and spec.kind != kind:
                specs.append(spec)
        return Pipeline(self.name, self.description, tuple(specs))

    def names(self, kind: str) -> list[str]:
        """The stages of one kind."""
        return [spec.name for spec in self.specs if spec.kind == kind]


@dataclass(frozen=True)
class Plan:
    """A pipeline with its stages built."""

    name: str
    steps: tuple[tuple[Spec, Step], ...]
    tools: tuple[tuple[Spec, Stage], ...]
    options: Mapping[tuple[str, str], Mapping[str, Any]]


def load_pipeline(name: str | Path, registry: Registry) -> Pipeline:
    """An installed pipeline, or the one in a TOML file."""
    path = registry.pipelines.get(str(name), Path(name))
    if path.suffix.lower() != ".toml":
        raise unknown("pipeline", str(name), registry.pipelines)
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the pipeline {path}: {error}.") from None
    for key in content.keys() - {"description", "steps", "tools", "options"}:
        raise unknown(f"key in {path.name}", key, ["description", "steps", "tools", "options"])
    try:
        options = {(k, n): dict(o) for k, stages in content.get("options", {}).items() for n, o in stages.items()}
        named = [tuple(step.split(".", 1)) for step in content["steps"]]
        tools = DEFAULT_TOOLS | content.get("tools", {})
        specs = [Spec(kind, name, options.pop((kind, name), {})) for kind, name in [*named, *tools.items()]]
    except (KeyError, AttributeError, TypeError, ValueError):
        raise InputError(
            f'{path} needs a list such as steps = ["source.auto", ...]. It may also have a table [tools] '
            'of lines such as features = "sift", and tables [options.KIND.NAME].'
        ) from None
    for kind in tools.keys() - TOOL_KINDS:
        raise unknown("kind of tool", kind, TOOL_KINDS)
    for kind in {kind for kind, _ in named} - set(STEP_KINDS):
        raise unknown("kind of step", kind, STEP_KINDS)
    for kind, stage in options:
        registry.find(kind, stage)
        raise InputError(f"{path} sets options for {kind}.{stage}, which it does not use.")
    return Pipeline(path.stem, str(content.get("description", "")), tuple(specs))


def starting_from_model(pipeline: Pipeline) -> Pipeline:
    """With poses taken from a model, and without the steps whose only job was to give them.

    A pipeline that makes tracks has features anyway. It builds the view graph last, as evidence for the verdict.
    """
    evidence = [spec for spec in pipeline.specs if spec.kind in ("retrieve", "graph") and pipeline.names("tracks")]
    if evidence and not pipeline.names("graph"):
        evidence.append(Spec("graph", DEFAULT_STEPS["graph"]))
    for kind in _POSE_KINDS:
        pipeline = pipeline.using(kind, [])
    specs = [Spec("source", "model", s.options) if s.kind == "source" else s for s in pipeline.specs]
    end = next(index for index, spec in enumerate(specs) if spec.kind in ("assess", "export", *TOOL_KINDS))
    return Pipeline(pipeline.name, pipeline.description, (*specs[:end], *evidence, *specs[end:]))


def add_default_steps(pipeline: Pipeline, chosen: Collection[str] = ()) -> Pipeline:
    """Add the view graph and the calibration before the steps that use them, and an assessment of each result.

    A kind that the user has `chosen` stages for, even none, is left as it is. Every result is assessed.
    """
    steps = [spec for spec in pipeline.specs if spec.kind in STEP_KINDS]
    present, specs = {*chosen, *(spec.kind for spec in steps)}, list[Spec]()
    before = {"calibrate": ["graph"], "cluster": ["graph", "calibrate"], "map": ["graph"]}
    assessor = next((spec for spec in steps if spec.kind == "assess"), Spec("assess", DEFAULT_STEPS["assess"]))
    for spec in steps:
        for kind in before.get(spec.kind, []):
            if kind not in present and (kind != "graph" or "retrieve" in {each.kind for each in specs}):
                specs.append(Spec(kind, DEFAULT_STEPS[kind]))
                present.add(kind)
        if spec.kind == "export" and specs and specs[-1].kind not in ("assess", "export"):
            specs.append(assessor)
        specs.append(spec)
    if specs and specs[-1].kind not in ("assess", "export"):
        specs.append(assessor)
    return Pipeline(pipeline.name, pipeline.description, (*specs, *(s for s in pipeline.specs if s not in steps)))


def plan(pipeline: Pipeline, settings: Mapping[str, Any], registry: Registry) -> Plan:
    """As `build`, but refuse a pipeline that cannot work."""
    planned, given = build(pipeline, settings, registry), set[str]()
    if len(pipeline.names("source")) != 1:
        raise InputError("A pipeline has exactly one source.")
    for spec, step in planned.steps:
        for part in step.needs:
            if part == "poses" and spec.kind == "assess" and part not in given:
                raise InputError(f"No step of {pipeline.name} gives poses. {_givers(part, registry)}")
            if part not in given:
                raise InputError(f"{spec} needs {part}, which no step before it gives. {_givers(part, registry)}")
        given.update(step.gives)
    return planned


def build(pipeline: Pipeline, settings: Mapping[str, Any], registry: Registry) -> Plan:
    """Build every stage, with `settings` by KIND.NAME.OPTION."""
    options = {(spec.kind, spec.name): dict(spec.options) for spec in pipeline.specs}
    for key, value in settings.items():
        if key.count(".") != 2:
            raise InputError(f"An option is named KIND.NAME.OPTION, such as cluster.mst.local_size, not {key!r}.")
        kind, name, option = key.split(".")
        options.setdefault((kind, name), {})[option] = value
    stages = {key: registry.build(*key, given) for key, given in options.items()}
    built = [(spec, stages[spec.kind, spec.name]) for spec in pipeline.specs]
    used = [(spec.kind, name) for spec, stage in built for name in (spec.name, *stage.delegates)]
    for kind, name in stages.keys() - used:
        instead = " and ".join(f"{kind}.{other}" for other in pipeline.names(kind)) or f"no {kind} stage"
        raise InputError(f"Setting {kind}.{name} would have no effect: {pipeline.name} uses {instead}. See --use.")
    for kind, name in used:
        if advice := (stages.get((kind, name)) or registry.build(kind, name, {})).missing():
            raise InputError(f"{kind}.{name} is not installed. {advice}")
    steps = tuple((spec, stage) for spec, stage in built if isinstance(stage, Step))
    tools = tuple((spec, stage) for spec, stage in built if not isinstance(stage, Step))
    return Plan(pipeline.name, steps, tools, {key: given for key, given in options.items() if given})


def _givers(part: str, registry: Registry) -> str:
    stages = [(kind, name, cls) for kind in STEP_KINDS for name, cls in registry.stages[kind].items()]
    return "These do: " + ", ".join(f"{k}.{n}" for k, n, cls in stages if part in getattr(cls, "gives", ())) + "."
