"""The verdict on a finished model, whichever stages made it."""

import logging
from dataclasses import dataclass

import numpy as np

from recon.core import Assessment, Assessor, Context, Scene
from recon.plugins.assess.advice import advise
from recon.plugins.assess.fisheye import looks_like_fisheye
from recon.plugins.assess.flags import MAX_ERROR, PURE_ROTATION, flag_views
from recon.plugins.assess.priors import find_misfits, inverted_poses_fit
from recon.plugins.common.results.diagnosis import PURE_ROTATION_ADVICE, explain_unregistered
from recon.plugins.common.results.models import real_bundle
from recon.plugins.common.results.wording import list_names

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Auto(Assessor):
    """Flags the views that few points hold, that fit badly, that are loosely tied, that the lens may have bent or that
    the matches or their known poses would put elsewhere, and those that depend on them. The verdict follows from the
    flags, from the overall error and from what is unregistered."""

    def run(self, scene: Scene, context: Context) -> Scene:
        misfits, bundle = find_misfits(scene), real_bundle(scene)
        flags, inverted = flag_views(scene, context, misfits), inverted_poses_fit(scene, misfits)
        models, unregistered = scene.poses.models, len(explain_unregistered(scene))
        for cause in np.unique(flags[flags != ""]):
            log.debug("flagged because %s: %s", cause, ", ".join(scene.views.name[flags == cause]))
        count, flagged = int(scene.poses.posed.sum()) + unregistered, np.count_nonzero(flags)
        fisheye = looks_like_fisheye(bundle)
        observations = max(len(bundle.tracks.view), 1)
        diagonals = bundle.cameras.diagonal[bundle.camera[bundle.tracks.view]]
        fits_badly = (bundle.errors / diagonals).sum() / observations > MAX_ERROR
        misfit = f"the known poses of {list_names(scene.views.name[misfits].tolist())} do not fit the images"
        damaged = scene.inputs.select((scene.inputs.role != "") & (scene.inputs.fraction < 1))
        faults: dict[str, object] = {
            f"{name} is damaged: {reason}": True for name, reason in zip(damaged.name, damaged.reason, strict=True)
        }
        faults |= {
            f"{unregistered} of {count} images were left out": unregistered,
            f"the images fell into {len(models)} separate models": len(models) > 1,
            f"{flagged} of {count} poses may be wrong": flagged,
            f"{misfit}, but would if they were inverted" if inverted else misfit: misfits.any(),
            f"the mean reprojection error is {bundle.errors.sum() / observations:.1f} pixels": fits_badly,
            "the lens may be a fisheye": fisheye,
        }
        causes = "; ".join(text for text, present in faults.items() if present)
        advice = advise(scene, context, flags, fisheye, inverted)
        if PURE_ROTATION in flags[models[0]]:
            found = Assessment(
                "unsound", f"Do not trust this model. {PURE_ROTATION_ADVICE}", flags, (PURE_ROTATION_ADVICE,)
            )
        elif not causes:
            found = Assessment(
                "sound", f"The model can be trusted: all {count} images are placed and well held.", flags
            )
        elif fits_badly or np.sum(flags[models[0]] == "") < count / 2:
            found = Assessment("unsound", f"Do not trust this as a model of the whole scene: {causes}.", flags, advice)
        else:
            found = Assessment("partial", f"Use the model with care: {causes}.", flags, advice)
        log.debug("the verdict is %s. %s", found.verdict, found.summary)
        return scene.replace(assessment=found)
