"""Running one step: checking its result against its contract, and taking it from the cache where possible."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Assessor, PluginError, ReconError, Scene, Step, Views
from recon.core.privacy import hide_folders
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import faults, undeclared_writes
from recon.pipelines.digests import digest
from recon.pipelines.planning import Spec
from recon.pipelines.versions import code_version

log = logging.getLogger(__name__)


def run_checked(spec: Spec, step: Step, scene: Scene, context: RunContext) -> Scene:
    """Run a step. Raises PluginError if its result is malformed, or has changes that the step does not declare."""
    culprit = f"{spec}, from {type(step).__module__}"
    try:
        result = step.run(scene, context)
    except Exception as error:
        if not isinstance(error, ReconError):
            error.add_note(f"This happened in the step {culprit}.")
        raise
    fault = next(faults(result, step), None)
    if fault:
        raise PluginError(f"The step {culprit}, returned a malformed Scene: {fault}.")
    undeclared = undeclared_writes(scene, result, step)
    if undeclared:
        raise PluginError(
            f"The step {culprit}, wrote {' and '.join(undeclared)}, which it does not declare. "
            "Add that to its `changes`."
        )
    return result


def run_cached(
    spec: Spec,
    step: Step,
    scene: Scene,
    context: RunContext,
    scene_key: str,
    log_lines: list[str],
    private_paths: list[Path],
) -> tuple[Scene, str]:
    """Run a step, or take its changes from the cache and log again what it logged then.

    Returns the new scene and its key. A scene's key stands for all of it but the inventory, so that a stray file in the
    input redoes only the assessment and the steps that declare `inputs`. `log_lines` is the list that `record_log` is
    filling, and `private_paths` are the `places` of `hide_folders`.
    """
    first_line = len(log_lines)
    reads_inventory = isinstance(step, Assessor) or "inputs" in (*step.needs, *step.gives, *step.changes)
    inventory = scene.inputs if reads_inventory else None
    call = digest([scene_key, context.dependencies.key_of_stage(step), inventory])
    location = digest([str(context.out), scene.views.path, scene.views.mask])

    def compute_changes() -> dict[str, Any]:
        result = run_checked(spec, step, scene, context)
        result = hide_folders_in(result, private_paths)
        for note in result.notes[len(scene.notes) :]:
            log.debug("%s", f"{note.image}: {note.text}" if note.image else note.text)
        parts = {part: value for part, value in result.fields().items() if value is not getattr(scene, part)}
        # The views' unchanged columns, such as their paths and GPS positions, stay out of the cache.
        columns = _find_changed_columns(scene.views, parts.pop("views", scene.views))
        holds_paths = "path" in columns or "mask" in columns
        return {
            "parts": parts,
            "columns": columns,
            "log": [hide_folders(line, private_paths) for line in log_lines[first_line:]],
            "location": location if holds_paths else None,
        }

    def applies_here(changes: dict[str, Any]) -> bool:
        return changes["location"] in (None, location)

    answer = context.memo.recall_once(code_version(type(step)), call, compute_changes, applies_here)
    changes = answer.value
    already_logged = len(log_lines) - first_line
    for line in changes["log"][already_logged:]:
        log.debug("%s", line)
    views = scene.views.replace(**changes["columns"])
    return scene.replace(views=views, **changes["parts"]), answer.key


def hide_folders_in(scene: Scene, private_paths: list[Path]) -> Scene:
    """Remove absolute paths from a scene's notes and its inventory's reasons. A part without any is not copied."""
    texts = [hide_folders(note.text, private_paths) for note in scene.notes]
    if texts != [note.text for note in scene.notes]:
        notes = tuple(note.replace(text=text) for note, text in zip(scene.notes, texts, strict=True))
        scene = scene.replace(notes=notes)
    reasons = [hide_folders(reason, private_paths) for reason in scene.inputs.reason.tolist()]
    if reasons != scene.inputs.reason.tolist():
        scene = scene.replace(inputs=scene.inputs.replace(reason=np.array(reasons)))
    return scene


def _find_changed_columns(before: Views, after: Views) -> dict[str, Array]:
    old = before.fields()
    return {name: column for name, column in after.fields().items() if digest(column) != digest(old[name])}
