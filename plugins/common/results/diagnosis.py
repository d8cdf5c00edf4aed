"""Why there is no model, or why an image is not in it."""

import numpy as np

from recon.core import Context, NothingReconstructed, PairConfiguration, Scene

PURE_ROTATION_ADVICE = (
    "The camera only turns, or hardly moves, so depth cannot be measured. Walk around the subject as you shoot."
)
ADD_A_NETWORK = (
    "A network may register views that matching cannot. `recon models install da3` adds one, but that is "
    "experimental: recon has never been run with its trained weights."
)


def require_model(scene: Scene, context: Context) -> None:
    """Raise, with the cause, if no view has a pose."""
    if scene.poses.posed.any():
        return
    configurations = scene.candidates.configuration[scene.candidates.inliers > 0]
    if not len(configurations):
        raise NothingReconstructed(_explain_no_matches(scene, context))
    if np.mean(configurations == PairConfiguration.ROTATION) > 0.5:
        raise NothingReconstructed(PURE_ROTATION_ADVICE)
    raise NothingReconstructed(
        "The images match, but too little to be placed: take more, with more overlap, or if the lens is a "
        "fisheye, add --set source.auto.camera_model=OPENCV_FISHEYE."
    )


def explain_unregistered(scene: Scene) -> dict[str, str]:
    """Each image without a pose, with the latest note on it, or else what its matches show."""
    noted, names = {note.image: note.text for note in scene.notes if note.image}, scene.views.name.tolist()
    matched = set(scene.candidates.pairs[scene.candidates.inliers > 0].ravel().tolist())
    reasons = {name: noted[name] for name in sorted(noted.keys() - names)}
    for row in np.flatnonzero(~scene.poses.posed).tolist():
        seen = (
            "its matches do not fix its position"
            if row in matched
            else "it shares too little detail with any other image"
        )
        reasons[names[row]] = noted.get(names[row], seen)
    return reasons


def _explain_no_matches(scene: Scene, context: Context) -> str:
    count, names = len(scene.views), set(scene.views.name.tolist())
    noted = {note.image: note.text for note in scene.notes if note.image in names}
    if len(noted) >= count / 2:
        name, reason = next(iter(noted.items()))
        return f"{len(noted)} of the {count} images cannot be matched, such as {name}: {reason}."
    texture = "texture outside their masks" if any(scene.views.mask) else "texture"
    advice = "" if context.tool("backbone").uses_network(context) else f" {ADD_A_NETWORK}"
    if not len(scene.candidates):  # nothing was to be matched, as in a video's chunks
        return (
            f"The {count} images could not be followed as a video: that takes {texture}, small steps, and a "
            f"camera that travels. For photos, use the pipeline gluemap-fast.{advice}"
        )
    return f"No two of the {count} images share enough detail: they must overlap and have {texture}.{advice}"
