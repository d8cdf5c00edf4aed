"""What the user can do about each fault that the assessment found."""

import numpy as np

from recon.core import Array, Context, Scene
from recon.plugins.assess.findings import Findings
from recon.plugins.assess.flags import BENT, MISFIT, PURE_ROTATION
from recon.plugins.assess.priors import has_known_pose
from recon.plugins.common.adjustment.rounds import TOO_FEW_POINTS
from recon.plugins.common.results.diagnosis import ADD_A_NETWORK, PURE_ROTATION_ADVICE
from recon.plugins.common.results.wording import list_names

_MAX_LISTED_MODELS = 5  # besides the largest, that get a sentence each
_MAYBE_FISHEYE = (
    "The lens bends lines strongly. If it is a fisheye, run again with --set source.auto.camera_model=OPENCV_FISHEYE."
)
_INVERT_POSES = "The known poses look camera-to-world. Invert them: a COLMAP model stores world-to-camera poses."
_CHECK_MISFITS = (
    "Correct or remove the known poses of {}. If they are only approximate, set trust_poses=prior, with "
    "position_doubt and rotation_doubt as large as their errors."
)
_CHECK_FIXED_POSES = (
    "The known poses of {} were kept fixed, and the images do not confirm them. Check them and the known intrinsics, "
    "or set trust_poses=prior and trust_intrinsics=prior."
)
_CONSTRAIN_DISTORTION = (
    "To constrain the distortion, let the photos of one lens share a camera whose model has distortion, give its "
    "intrinsics, or add views from other directions, such as oblique ones of flat ground."
)
_SHOOT_MORE = "Shoot more around {}: small steps sideways, with two thirds of each view in the next."
_SHOOT_BETWEEN = "Model {} has {}. If it belongs with model 0, shoot the way between them."


def advise(scene: Scene, context: Context, findings: Findings) -> tuple[str, ...]:
    """Write a sentence of advice for each cause among the findings."""
    flags = findings.flags
    weak = ~np.isin(flags, ["", MISFIT, BENT])
    known = has_known_pose(scene)
    unmatched = _find_unmatched_views(scene)
    needs_photos = (weak & ~known) | unmatched

    advice = []
    if PURE_ROTATION in flags:
        advice.append(PURE_ROTATION_ADVICE)
    if findings.maybe_fisheye:
        advice.append(_MAYBE_FISHEYE)
    if MISFIT in flags:
        misfit_names = _list_views(scene, flags == MISFIT)
        advice.append(_INVERT_POSES if findings.known_poses_inverted else _CHECK_MISFITS.format(misfit_names))
    if BENT in flags:
        advice.append(_CONSTRAIN_DISTORTION)
    if (weak & known).any():
        advice.append(_CHECK_FIXED_POSES.format(_list_views(scene, weak & known)))
    if needs_photos.any():
        advice.append(_SHOOT_MORE.format(_list_views(scene, needs_photos)))
    for index, views in enumerate(scene.poses.models[1 : 1 + _MAX_LISTED_MODELS], start=1):
        advice.append(_SHOOT_BETWEEN.format(index, scene.views.name[views[0]]))
    disconnected = unmatched | (scene.poses.component > 0)
    if disconnected.any() and not context.tool("backbone").uses_network(context):
        advice.append(ADD_A_NETWORK)
    return tuple(advice)


def _find_unmatched_views(scene: Scene) -> Array:
    """Mask the unregistered views that more photos would help: not those with a fault, such as a black image."""
    faulty_names = [note.image for note in scene.notes if note.text != TOO_FEW_POINTS]
    return ~scene.poses.posed & ~np.isin(scene.views.name, faulty_names)


def _list_views(scene: Scene, mask: Array) -> str:
    return list_names(scene.views.name[mask].tolist())
