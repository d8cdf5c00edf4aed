"""What the user can do about each fault that the assessment found."""

import numpy as np

from recon.core import Array, Context, Scene
from recon.plugins.assess.flags import BENT, MISFIT, PURE_ROTATION
from recon.plugins.common.adjustment.rounds import TOO_FEW_POINTS
from recon.plugins.common.results.diagnosis import ADD_A_NETWORK, PURE_ROTATION_ADVICE
from recon.plugins.common.results.wording import list_names

_MAX_MODELS = 5  # that get a line each
_MAYBE_FISHEYE = (
    "The lens bends lines strongly. If it is a fisheye, run again with --set source.auto.camera_model=OPENCV_FISHEYE."
)
_INVERT_POSES = "The known poses look camera-to-world. Invert them: a COLMAP model holds world-to-camera poses."
_CHECK_MISFITS = (
    "Correct or remove the known poses of {}. If they are only approximate, set trust_poses=prior, with "
    "position_doubt and rotation_doubt as large as their errors."
)
_CHECK_GIVEN = (
    "The known poses of {} were held, and the images do not bear them out. Check them and the known intrinsics, or "
    "set trust_poses=prior and trust_intrinsics=prior."
)
_PIN_DISTORTION = (
    "To pin the distortion down, let the photos of one lens share a camera whose model has distortion, give its "
    "intrinsics, or add views from other directions, such as oblique ones of flat ground."
)
_SHOOT_MORE = "Shoot more around {}: small steps sideways, with two thirds of each view in the next."


def advise(scene: Scene, context: Context, flags: Array, fisheye: bool, inverted: bool) -> tuple[str, ...]:
    """A sentence for each cause. `inverted` tells that the known poses would fit as camera-to-world."""
    names, component, advice = scene.views.name, scene.poses.component, []
    if PURE_ROTATION in flags:
        advice.append(PURE_ROTATION_ADVICE)
    if fisheye:
        advice.append(_MAYBE_FISHEYE)
    if MISFIT in flags:
        advice.append(_INVERT_POSES if inverted else _CHECK_MISFITS.format(list_names(names[flags == MISFIT].tolist())))
    if BENT in flags:
        advice.append(_PIN_DISTORTION)
    weak = ~np.isin(flags, ["", MISFIT, BENT])
    known = np.isfinite(scene.views.known_pose[:, 0, 0])
    if (weak & known).any():
        advice.append(_CHECK_GIVEN.format(list_names(names[weak & known].tolist())))
    # More photos do not help an image that has a fault of its own, such as a black one.
    explained = np.isin(names, [note.image for note in scene.notes if note.text != TOO_FEW_POINTS])
    unmatched = (component < 0) & ~explained
    if wanting := names[(weak & ~known) | unmatched].tolist():
        advice.append(_SHOOT_MORE.format(list_names(wanting)))
    for index, views in enumerate(scene.poses.models[1 : 1 + _MAX_MODELS], 1):
        advice.append(f"Model {index} has {names[views[0]]}. If it belongs with model 0, shoot the way between them.")
    if (unmatched | (component > 0)).any() and not context.tool("backbone").uses_network(context):
        advice.append(ADD_A_NETWORK)
    return tuple(advice)
