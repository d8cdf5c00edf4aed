"""What the report says, as plain data."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Scene
from recon.core.privacy import find_paths, hide_folders, is_path, map_leaves
from recon.geometry.cameras import compact_params
from recon.plugins.common.results.diagnosis import explain_unregistered
from recon.plugins.common.results.models import real_bundle, view_errors

FORMAT = 1


def facts_of(scene: Scene, out: Path) -> dict[str, Any]:
    """The content of report.json. Of a file or folder outside the input, it gives only the last name."""
    places = [out, *find_paths(scene.extras.get("run", {}))]

    def hide(value: Any) -> Any:
        return hide_folders(value, places) if isinstance(value, str) else value

    facts = _gather_facts(scene)
    facts |= {key: map_leaves(facts[key], hide) for key in ("summary", "notes", "advice", "run")}
    for row in [*facts["files"], *facts["left_out"]]:
        row["reason"] = hide(row["reason"])
        if is_path(row["name"]):
            row["name"] = hide(row["name"])
    return facts


def facts_for_page(facts: dict[str, Any]) -> dict[str, Any]:
    """The facts less those that the page does not show, such as a model's origin on the Earth and the options."""
    steps = [{key: step.get(key) for key in ("kind", "name", "seconds")} for step in facts["run"].get("steps", [])]
    return facts | {
        "models": [{"views": model["views"], "points": model["points"]} for model in facts["models"]],
        "files": [file for file in facts["files"] if file["reason"]],
        "run": {"pipeline": facts["run"].get("pipeline"), "steps": steps},
    }


def _gather_facts(scene: Scene) -> dict[str, Any]:
    found, bundle, left_out = scene.assessment, real_bundle(scene), explain_unregistered(scene)
    assert found is not None
    observations, errors = bundle.observation_counts.tolist(), view_errors(bundle).round(3).tolist()
    files = scene.inputs
    frames = scene.extras.get("level", [{}] * len(scene.poses.models))
    point_model = scene.poses.component[bundle.tracks.view[bundle.tracks.offsets[:-1]]]
    views = zip(scene.views.name.tolist(), scene.poses.component.tolist(), scene.views.camera.tolist(), strict=True)
    return {
        "format": FORMAT,
        "verdict": found.verdict,
        "summary": found.summary,
        "images": int(scene.poses.posed.sum()) + len(left_out),
        "registered": int(scene.poses.posed.sum()),
        "points": len(bundle.tracks),
        "error": round(float(bundle.errors.mean()), 3) if len(bundle.tracks) else None,
        "models": [
            {"views": len(rows), "points": int((point_model == index).sum()), **(frames[index : index + 1] or [{}])[0]}
            for index, rows in enumerate(scene.poses.models)
        ],
        "cameras": [_camera(scene, row) for row in range(len(scene.cameras))],
        "views": [
            {"name": name, "model": model, "camera": camera, "observations": observations[row]}
            | {"error": errors[row], "flag": str(found.flags[row]) or None}
            for row, (name, model, camera) in enumerate(views)
            if model >= 0
        ],
        "left_out": [{"name": name, "reason": reason} for name, reason in left_out.items()],
        "files": [
            {"name": name, "role": role or None, "reason": reason or None}
            for name, role, reason in zip(*(c.tolist() for c in (files.name, files.role, files.reason)), strict=True)
        ],
        "groups": [{"views": len(model), "backbone": model.backbone} for model in scene.locals],
        "loops": scene.views.name[np.unique(scene.edges.pairs[scene.edges.loop], axis=0)].tolist(),
        "notes": list(dict.fromkeys(note.text for note in scene.notes if not note.image)),
        "advice": list(found.advice),
        "run": scene.extras.get("run", {}),
    }


def _camera(scene: Scene, row: int) -> dict[str, Any]:
    model, params = compact_params(scene.cameras.params[row], str(scene.cameras.model[row]))
    return {"model": model, "size": scene.cameras.size[row].tolist(), "params": params.tolist()}
