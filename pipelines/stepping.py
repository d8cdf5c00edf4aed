"""Running one step: held to its contract, and taken from the cache where that has it."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Assessor, PluginError, ReconError, Scene, Step
from recon.core.privacy import hide_folders
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import faults, undeclared_writes
from recon.pipelines.digests import digest
from recon.pipelines.planning import Spec

log = logging.getLogger(__name__)


def run_checked(spec: Spec, step: Step, scene: Scene, context: RunContext) -> Scene:
    """The step's result, unless that is malformed or has changes that the step does not declare."""
    try:
        result = step.run(scene, context)
    except Exception as error:
        if not isinstance(error, ReconError):
            error.add_note(f"This happened in the step {spec}, from {type(step).__module__}.")
        raise
    if fault := next(faults(result, step), None):
        raise PluginError(f"The step {spec}, from {type(step).__module__}, returned a malformed Scene: {fault}.")
    if parts := undeclared_writes(scene, result, step):
        raise PluginError(
            f"The step {spec}, from {type(step).__module__}, wrote {' and '.join(parts)}, which it does not declare. "
            "Add that to its `changes`."
        )
    return result


def run_cached(
    spec: Spec, step: Step, scene: Scene, context: RunContext, key: str, lines: list[str], places: list[Path]
) -> tuple[Scene, str]:
    """Run a step, or take its changes from the cache and log again what it logged then.

    `key` stands for the scene without its inventory, and so does the key that is returned with the result. A stray
    file in the input thus redoes only the assessment, and the steps that declare `inputs`.
    """
    start = len(lines)
    reads_inventory = isinstance(step, Assessor) or "inputs" in (*step.needs, *step.gives, *step.changes)
    key = digest([key, context.key_of(step), scene.inputs if reads_inventory else None])
    location = digest([str(context.out), scene.views.path, scene.views.mask])

    def compute() -> dict[str, Any]:
        result = hide_folders_in(run_checked(spec, step, scene, context), places)
        for note in result.notes[len(scene.notes) :]:
            log.debug("%s", f"{note.image}: {note.text}" if note.image else note.text)
        parts = {part: value for part, value in result.fields().items() if value is not getattr(scene, part)}
        # The views' other columns, such as their paths and GPS positions, stay out of the cache.
        old, new = scene.views.fields(), parts.pop("views", scene.views).fields()
        columns = {name: new[name] for name in new if digest(new[name]) != digest(old[name])}
        return {
            "parts": parts,
            "columns": columns,
            "log": [hide_folders(line, places) for line in lines[start:]],
            "location": location if columns.keys() & {"path", "mask"} else None,
        }

    entry, reached = context.recall(
        context.cache.get_once, key, compute, lambda entry: entry["location"] in (None, location)
    )
    for line in entry["log"][len(lines) - start :]:
        log.debug("%s", line)
    result = scene.replace(views=scene.views.replace(**entry["columns"]), **entry["parts"])
    return result, digest([key, reached])


def hide_folders_in(scene: Scene, places: list[Path]) -> Scene:
    """The scene with no absolute path in its notes or its inventory's reasons. What has none stays the same object."""
    texts = [hide_folders(note.text, places) for note in scene.notes]
    if texts != [note.text for note in scene.notes]:
        scene = scene.replace(notes=tuple(n.replace(text=text) for n, text in zip(scene.notes, texts, strict=True)))
    reasons = [hide_folders(reason, places) for reason in scene.inputs.reason.tolist()]
    if reasons != scene.inputs.reason.tolist():
        scene = scene.replace(inputs=scene.inputs.replace(reason=np.array(reasons)))
    return scene
