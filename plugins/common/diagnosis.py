"""Why there is no model, or a bad one."""

import numpy as np

from recon.core import Context, NothingReconstructed, Scene
from recon.geometry.arrays import spread
from recon.geometry.estimation import homography_share
from recon.plugins.common.pairs import pair_arguments, verified

ONLY_TURNS = (
    "The camera only turns, or hardly moves, so depth cannot be measured. Walk around the subject as you shoot."
)
ADD_A_NETWORK = "A network can place views that matching cannot: `recon models install da3` adds one."
MAYBE_FISHEYE = (
    "The lens bends lines strongly. If it is a fisheye, run again with --set source.auto.camera_model=OPENCV_FISHEYE."
)


def looks_like_fisheye(scene: Scene) -> bool:
    """Whether a camera that nobody specified came out with the barrel distortion of a fisheye."""
    cameras = scene.cameras.select(np.unique(scene.views.camera[scene.poses.posed]))
    bend = cameras.params[:, 4] * (cameras.diagonal / 2 / cameras.focal) ** 2  # at the image's corner
    return bool(((cameras.model == "auto") & (bend < -0.15)).any())


def require_model(scene: Scene, context: Context) -> None:
    """Raise, with the cause, if no view has a pose."""
    if scene.poses.posed.any():
        return
    advice = "" if context.tool("backbone").uses_network(context) else ", or `recon models install da3` adds a network"
    if not len(scene.candidates):  # nothing was to be matched, as in a video's chunks
        raise NothingReconstructed(
            f"The {len(scene.views)} images could not be followed as a video: that takes texture, small steps, and a "
            f"camera that travels{advice}. For photos, use the pipeline gluemap-fast."
        )
    matched = scene.candidates.select(scene.candidates.inliers > 0)
    if len(matched):
        sample = matched.select(np.argsort(-matched.inliers)[spread(len(matched), 20)])
        found = [verified(context, *pair_arguments(scene, *p)) for p in zip(sample.pairs, sample.effort, strict=True)]
        shares = [homography_share(f.pixels[:, 0], f.pixels[:, 1], 8 * float(np.median(f.sigma))) for f in found]
        if np.median(shares) > 0.8:
            raise NothingReconstructed(ONLY_TURNS)
        raise NothingReconstructed(
            "The images match, but too little to be placed: take more, with more overlap, or if the lens is a "
            "fisheye, add --set source.auto.camera_model=OPENCV_FISHEYE."
        )
    raise NothingReconstructed(
        f"No two of the {len(scene.views)} images share enough detail: they must overlap and have texture{advice}."
    )
