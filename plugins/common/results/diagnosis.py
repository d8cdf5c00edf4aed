"""Explaining to the user why there is no model, or why an image is not registered."""

import numpy as np

from recon.core import Context, NothingReconstructed, PairConfiguration, Scene

PURE_ROTATION_ADVICE = (
    "The camera only rotates, or hardly moves, so depth cannot be measured. Walk around the subject as you shoot."
)
ADD_A_NETWORK = (
    "A network may register views that matching cannot. `recon models install da3` adds one, but that is "
    "experimental: recon has never been run with its trained weights."
)

_PURE_ROTATION_FRACTION = 0.5  # of the matched pairs: with more pure rotations than this, they are the cause
_UNMATCHABLE_FRACTION = 0.5  # of the images: with notes on this many, the notes are the cause


def require_model(scene: Scene, context: Context) -> None:
    """Raise NothingReconstructed, with the likely cause, if no view is registered."""
    if scene.poses.posed.any():
        return
    configurations = scene.candidates.configuration[scene.candidates.inliers > 0]
    if not len(configurations):
        raise NothingReconstructed(_explain_no_matches(scene, context))
    if np.mean(configurations == PairConfiguration.ROTATION) > _PURE_ROTATION_FRACTION:
        raise NothingReconstructed(PURE_ROTATION_ADVICE)
    raise NothingReconstructed(
        "The images match, but too weakly to be registered: take more, with more overlap, or if the camera is a "
        "fisheye, add --set source.auto.camera_model=OPENCV_FISHEYE."
    )


def explain_unregistered(scene: Scene) -> dict[str, str]:
    """Return the reason why each unregistered image is so, by its name.

    The reason is the latest note on the image, or else follows from its matches. Images that never became views, such
    as unreadable ones, come first.
    """
    names = scene.views.name.tolist()
    latest_note = {note.image: note.text for note in scene.notes if note.image}
    reasons = {name: latest_note[name] for name in sorted(latest_note.keys() - names)}

    matched_pairs = scene.candidates.pairs[scene.candidates.inliers > 0]
    matched_views = set(matched_pairs.ravel().tolist())
    for row in np.flatnonzero(~scene.poses.posed).tolist():
        name = names[row]
        if name in latest_note:
            reasons[name] = latest_note[name]
        elif row in matched_views:
            reasons[name] = "its matches do not fix its position"
        else:
            reasons[name] = "it shares too little detail with any other image"
    return reasons


def _explain_no_matches(scene: Scene, context: Context) -> str:
    count = len(scene.views)
    names = set(scene.views.name.tolist())
    latest_note = {note.image: note.text for note in scene.notes if note.image in names}
    if len(latest_note) >= _UNMATCHABLE_FRACTION * count:
        name, reason = next(iter(latest_note.items()))
        return f"{len(latest_note)} of the {count} images cannot be matched, such as {name}: {reason}."

    texture = "texture outside their masks" if any(scene.views.mask) else "texture"
    advice = "" if context.tool("backbone").uses_network(context) else f" {ADD_A_NETWORK}"
    if not len(scene.candidates):  # the pipeline tracks a video's frames, and matches no pairs
        return (
            f"The {count} images could not be tracked as a video: that takes {texture}, small steps, and a "
            f"camera that travels. For photos, use the pipeline gluemap-fast.{advice}"
        )
    return f"No two of the {count} images share enough detail: they must overlap and have {texture}.{advice}"
