"""What the report says, as plain data."""

from typing import Any

import numpy as np

from recon.core import Context, Scene
from recon.geometry.cameras import compact_params
from recon.plugins.common.assessment import Assessment, assess
from recon.plugins.common.diagnosis import ADD_A_NETWORK, MAYBE_FISHEYE, ONLY_TURNS, looks_like_fisheye
from recon.plugins.common.results import real_bundle

FORMAT = 1


def facts_of(scene: Scene, context: Context) -> dict[str, Any]:
    """The content of report.json."""
    found, bundle = assess(scene, context), real_bundle(scene)
    left_out, flagged = _left_out(scene), sum(map(bool, found.flags))
    frames = scene.extras.get("level", [{}] * len(scene.poses.models))
    point_model = scene.poses.component[bundle.tracks.view[bundle.tracks.offsets[:-1]]]
    views = zip(scene.views.name.tolist(), scene.poses.component.tolist(), scene.views.camera.tolist(), strict=True)
    return {
        "format": FORMAT,
        **_verdict(scene, found, len(left_out), flagged),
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
            {"name": name, "model": model, "camera": camera, "observations": int(found.observations[row])}
            | {"error": round(float(found.error[row]), 3), "flag": found.flags[row] or None}
            for row, (name, model, camera) in enumerate(views)
            if model >= 0
        ],
        "left_out": [{"name": name, "reason": reason} for name, reason in left_out.items()],
        "groups": [{"views": len(model), "backbone": model.backbone} for model in scene.locals],
        "loops": scene.views.name[np.unique(scene.edges.pairs[scene.edges.loop], axis=0)].tolist(),
        "notes": list(dict.fromkeys(note.text for note in scene.notes if not note.image)),
        "advice": _advice(scene, found, context),
        "run": scene.extras.get("run", {}),
    }


def _verdict(scene: Scene, found: Assessment, left_out: int, flagged: int) -> dict[str, str]:
    count, models = int(scene.poses.posed.sum()) + left_out, scene.poses.models
    if found.only_turns[0]:
        return {"verdict": "unsound", "summary": f"Do not trust this model. {ONLY_TURNS}"}
    faults = {
        f"{left_out} of {count} images were left out": left_out,
        f"the images fell into {len(models)} separate models": len(models) > 1,
        f"{flagged} of {count} poses may be wrong": flagged,
        "the lens may be a fisheye": looks_like_fisheye(scene),
    }
    if not any(faults.values()):
        return {
            "verdict": "sound",
            "summary": f"The model can be trusted: all {count} images are placed and well held.",
        }
    causes = "; ".join(text for text, present in faults.items() if present)
    if sum(not found.flags[view] for view in models[0]) < count / 2:
        return {"verdict": "unsound", "summary": f"Do not trust this as a model of the whole scene: {causes}."}
    return {"verdict": "partial", "summary": f"Use the model with care: {causes}."}


def _left_out(scene: Scene) -> dict[str, str]:
    """Each image without a pose, with the latest note on it, or else what its matches show."""
    noted, posed = {note.image: note.text for note in scene.notes if note.image}, scene.poses.posed
    matched = set(scene.candidates.pairs[scene.candidates.inliers > 0].ravel().tolist())
    reasons = ("it shares too little detail with any other image", "its matches do not fix its position")
    names = scene.views.name.tolist()
    lost = {names[row]: noted.get(names[row], reasons[row in matched]) for row in np.flatnonzero(~posed).tolist()}
    return {name: noted[name] for name in sorted(noted.keys() - names)} | lost


def _advice(scene: Scene, found: Assessment, context: Context) -> list[str]:
    names, component = scene.views.name.tolist(), scene.poses.component
    advice = [ONLY_TURNS] * any(found.only_turns) + [MAYBE_FISHEYE] * looks_like_fisheye(scene)
    weak = [name for name, flag, model in zip(names, found.flags, component, strict=True) if flag or model < 0]
    if weak and not found.only_turns[0]:
        some = ", ".join(weak[:5]) + (f" and {len(weak) - 5} more" if len(weak) > 5 else "")
        advice.append(f"Shoot more around {some}: small steps sideways, with two thirds of each view in the next.")
    for index, views in enumerate(scene.poses.models[1:6], 1):
        advice.append(f"Model {index} has {names[views[0]]}. If it belongs with model 0, shoot the way between them.")
    if (component != 0).any() and not found.only_turns[0] and not context.tool("backbone").uses_network(context):
        advice.append(ADD_A_NETWORK)
    return advice


def _camera(scene: Scene, row: int) -> dict[str, Any]:
    model, params = compact_params(scene.cameras.params[row], str(scene.cameras.model[row]))
    return {"model": model, "size": scene.cameras.size[row].tolist(), "params": params.tolist()}
