"""The content of report.json, as plain data."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Cameras, Inventory, Scene
from recon.core.privacy import find_paths, hide_folders, is_path, map_leaves
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import compact_params
from recon.plugins.common.results.diagnosis import explain_unregistered
from recon.plugins.common.results.models import mean_error, real_bundle, view_errors
from recon.plugins.common.results.wording import run_notes
from recon.plugins.common.results.world_frames import describe_world_frame

FORMAT = 1
"""The version of report.json's format."""

Facts = dict[str, Any]


def collect_facts(scene: Scene, out: Path) -> Facts:
    """Return the content of report.json for an assessed scene whose output folder is `out`.

    Of a file or folder outside the input, it gives only the last name, so that it does not identify the user.
    """
    facts = _describe_scene(scene)
    folders = [out, *find_paths(scene.extras.get("run", {}))]

    def hide(value: Any) -> Any:
        return hide_folders(value, folders) if isinstance(value, str) else value

    for key in ("summary", "notes", "advice", "run"):
        facts[key] = map_leaves(facts[key], hide)
    for row in facts["files"] + facts["left_out"]:
        row["reason"] = hide(row["reason"])
        if is_path(row["name"]):
            row["name"] = hide(row["name"])
    return facts


def select_page_facts(facts: Facts) -> Facts:
    """Drop the facts that report.html does not show, such as a model's origin on the Earth and the run's options."""
    steps = [{key: step.get(key) for key in ("kind", "name", "seconds")} for step in facts["run"].get("steps", [])]
    return facts | {
        "models": [{"views": model["views"], "points": model["points"]} for model in facts["models"]],
        "files": [file for file in facts["files"] if file["reason"]],
        "run": {"pipeline": facts["run"].get("pipeline"), "steps": steps},
    }


def _describe_scene(scene: Scene) -> Facts:
    assessment = scene.assessment
    assert assessment is not None
    bundle = real_bundle(scene)
    registered = int(scene.poses.posed.sum())
    unregistered = explain_unregistered(scene)
    loop_pairs = np.unique(scene.edges.pairs[scene.edges.loop], axis=0)
    return {
        "format": FORMAT,
        "verdict": assessment.verdict,
        "summary": assessment.summary,
        "images": registered + len(unregistered),
        "registered": registered,
        "points": len(bundle.tracks),
        "error": mean_error(bundle, decimals=3),
        "models": _describe_models(scene, bundle),
        "cameras": [_describe_camera(scene.cameras, row) for row in range(len(scene.cameras))],
        "views": _describe_registered_views(scene, bundle, assessment.flags),
        "left_out": [{"name": name, "reason": reason} for name, reason in unregistered.items()],
        "files": _describe_files(scene.inputs),
        "groups": [{"views": len(model), "backbone": model.backbone} for model in scene.locals],
        "loops": scene.views.name[loop_pairs].tolist(),
        "notes": run_notes(scene),
        "advice": list(assessment.advice),
        "run": scene.extras.get("run", {}),
    }


def _describe_models(scene: Scene, bundle: Bundle) -> list[Facts]:
    first_view = bundle.tracks.view[bundle.tracks.offsets[:-1]]
    model_of_point = scene.poses.component[first_view]
    models = []
    for index, views in enumerate(scene.poses.models):
        points = int((model_of_point == index).sum())
        models.append({"views": len(views), "points": points} | describe_world_frame(scene, index))
    return models


def _describe_camera(cameras: Cameras, row: int) -> Facts:
    model, params = compact_params(cameras.params[row], str(cameras.model[row]))
    return {"model": model, "size": cameras.size[row].tolist(), "params": params.tolist()}


def _describe_registered_views(scene: Scene, bundle: Bundle, flags: Array) -> list[Facts]:
    observations = bundle.observation_counts
    errors = view_errors(bundle).round(3)
    return [
        {
            "name": str(scene.views.name[row]),
            "model": int(scene.poses.component[row]),
            "camera": int(scene.views.camera[row]),
            "observations": int(observations[row]),
            "error": float(errors[row]),
            "flag": str(flags[row]) or None,
        }
        for row in np.flatnonzero(scene.poses.posed)
    ]


def _describe_files(inputs: Inventory) -> list[Facts]:
    rows = zip(inputs.name.tolist(), inputs.role.tolist(), inputs.reason.tolist(), strict=True)
    return [{"name": name, "role": role or None, "reason": reason or None} for name, role, reason in rows]
