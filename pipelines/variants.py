"""Changing a pipeline: replacing stages, starting from a given model, and adding the steps that it leaves implicit."""

from collections.abc import Collection, Sequence

from recon.core import InputError
from recon.core.errors import unknown
from recon.core.registry import Registry
from recon.core.stages import KINDS, STEP_KINDS, TOOL_KINDS
from recon.pipelines.defaults import DEFAULT_STEPS
from recon.pipelines.planning import Pipeline, Spec

_POSE_KINDS = ("retrieve", "graph", "calibrate", "cluster", "merge", "map")  # they lead up to the first poses
_FINAL_KINDS = ("assess", "export")  # they leave the model as it is
# The kinds of step that must come before a step of each kind.
_PREREQUISITES = {"calibrate": ("graph",), "cluster": ("graph", "calibrate"), "map": ("graph",)}


def replace_stages(pipeline: Pipeline, kind: str, names: Sequence[str], registry: Registry) -> Pipeline:
    """Put the stages called `names` in place of those of their kind. A stage that was there keeps its options.

    A step with `stays_when_replaced` follows the new ones, unless `names` is empty.
    """
    if kind not in KINDS:
        raise unknown("kind of stage", kind, KINDS)
    if kind in TOOL_KINDS and len(names) != 1:
        raise InputError(f"A pipeline has exactly one {kind} tool.")
    old = {spec.name: spec for spec in pipeline.specs if spec.kind == kind}
    names = list(names)
    if names:
        staying = [name for name in old if getattr(registry.stages[kind].get(name), "stays_when_replaced", False)]
        names += [name for name in staying if name not in names]

    only_removes = names == [name for name in old if name in names]
    if only_removes:  # the others keep their positions
        return pipeline.with_specs(spec for spec in pipeline.specs if spec.kind != kind or spec.name in names)

    new = [old.get(name, Spec(kind, name)) for name in names]
    positions = _find_positions(pipeline, kind)
    specs = []
    for position, spec in enumerate(pipeline.specs):
        if position in positions:
            specs += new
        if spec.kind != kind:
            specs.append(spec)
    if len(pipeline.specs) in positions:
        specs += new
    return pipeline.with_specs(specs)


def start_from_model(pipeline: Pipeline, source: str) -> Pipeline:
    """Take the poses from the source called `source`, and drop the steps whose only job was to give them.

    A pipeline that makes tracks has features anyway. It builds the view graph last, as evidence for the verdict.
    """
    evidence = []
    if pipeline.names("tracks"):
        evidence = [spec for spec in pipeline.specs if spec.kind in ("retrieve", "graph")]
    if evidence and not pipeline.names("graph"):
        evidence.append(_default_step("graph"))
    specs = [
        Spec("source", source, spec.options) if spec.kind == "source" else spec
        for spec in pipeline.specs
        if spec.kind not in _POSE_KINDS
    ]
    end = next(position for position, spec in enumerate(specs) if spec.kind in _FINAL_KINDS + TOOL_KINDS)
    return pipeline.with_specs(specs[:end] + evidence + specs[end:])


def add_default_steps(pipeline: Pipeline, chosen: Collection[str] = ()) -> Pipeline:
    """Add the view graph and the calibration before the steps that use them, and an assessment of each result.

    `chosen` holds the kinds for which the user has chosen stages, or none. Only the assessment is added despite that.
    """
    steps = [spec for spec in pipeline.specs if spec.kind in STEP_KINDS]
    tools = [spec for spec in pipeline.specs if spec.kind not in STEP_KINDS]
    steps = _add_prerequisites(steps, chosen)
    steps = _add_assessments(steps)
    return pipeline.with_specs(steps + tools)


def _find_positions(pipeline: Pipeline, kind: str) -> list[int]:
    """The indices of the specs before which new stages of a kind go."""
    positions = [position for position, spec in enumerate(pipeline.specs) if spec.kind == kind]
    if len(set(pipeline.names(kind))) == 1:  # one that is listed twice, such as a merge, is replaced both times
        return positions
    if positions:
        return positions[:1]
    for position, spec in enumerate(pipeline.specs):
        if KINDS.index(spec.kind) > KINDS.index(kind):
            return [position]
    return [len(pipeline.specs)]


def _add_prerequisites(steps: list[Spec], chosen: Collection[str]) -> list[Spec]:
    present = set(chosen) | {spec.kind for spec in steps}
    completed: list[Spec] = []
    for spec in steps:
        has_candidates = any(earlier.kind == "retrieve" for earlier in completed)
        for kind in _PREREQUISITES.get(spec.kind, ()):
            if kind not in present and (kind != "graph" or has_candidates):
                completed.append(_default_step(kind))
                present.add(kind)
        completed.append(spec)
    return completed


def _add_assessments(steps: list[Spec]) -> list[Spec]:
    """Assess before each export and at the end, wherever the model has changed since the last assessment."""
    assessor = next((spec for spec in steps if spec.kind == "assess"), _default_step("assess"))
    completed = []
    unassessed = False
    for spec in steps:
        if spec.kind == "export" and unassessed:
            completed.append(assessor)
        completed.append(spec)
        unassessed = spec.kind not in _FINAL_KINDS
    if unassessed:
        completed.append(assessor)
    return completed


def _default_step(kind: str) -> Spec:
    return Spec(kind, DEFAULT_STEPS[kind])
