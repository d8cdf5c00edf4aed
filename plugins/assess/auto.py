"""The verdict on a finished model, whichever stages made it."""

import logging
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Assessment, Assessor, Context, Scene
from recon.plugins.assess.fisheye import looks_like_fisheye
from recon.plugins.assess.flags import PURE_ROTATION, flag_views
from recon.plugins.common.diagnosis import ONLY_TURNS, unregistered_images
from recon.plugins.common.results import real_bundle

log = logging.getLogger(__name__)

_ADD_A_NETWORK = "A network can place views that matching cannot: `recon models install da3` adds one."
_MAYBE_FISHEYE = (
    "The lens bends lines strongly. If it is a fisheye, run again with --set source.auto.camera_model=OPENCV_FISHEYE."
)


@dataclass(frozen=True)
class Auto(Assessor):
    """Flags the views that few points hold, that fit badly, that are loosely tied or that the matches would put
    elsewhere, and those that depend on them. The verdict follows from the flags and from what is unregistered."""

    def run(self, scene: Scene, context: Context) -> Scene:
        flags, models, unregistered = flag_views(scene, context), scene.poses.models, len(unregistered_images(scene))
        for cause in np.unique(flags[flags != ""]):
            log.debug("flagged because %s: %s", cause, ", ".join(scene.views.name[flags == cause]))
        count, flagged = int(scene.poses.posed.sum()) + unregistered, np.count_nonzero(flags)
        fisheye = looks_like_fisheye(real_bundle(scene))
        damaged = scene.inputs.select((scene.inputs.role != "") & (scene.inputs.fraction < 1))
        faults: dict[str, object] = {
            f"only {fraction:.0%} of {name} could be read": True
            for name, fraction in zip(damaged.name, damaged.fraction, strict=True)
        }
        faults |= {
            f"{unregistered} of {count} images were left out": unregistered,
            f"the images fell into {len(models)} separate models": len(models) > 1,
            f"{flagged} of {count} poses may be wrong": flagged,
            "the lens may be a fisheye": fisheye,
        }
        causes, advice = (
            "; ".join(text for text, present in faults.items() if present),
            _advise(scene, flags, fisheye, context),
        )
        if PURE_ROTATION in flags[models[0]]:
            found = Assessment("unsound", f"Do not trust this model. {ONLY_TURNS}", flags, (ONLY_TURNS,))
        elif not causes:
            found = Assessment(
                "sound", f"The model can be trusted: all {count} images are placed and well held.", flags
            )
        elif np.sum(flags[models[0]] == "") < count / 2:
            found = Assessment("unsound", f"Do not trust this as a model of the whole scene: {causes}.", flags, advice)
        else:
            found = Assessment("partial", f"Use the model with care: {causes}.", flags, advice)
        log.debug("the verdict is %s. %s", found.verdict, found.summary)
        return scene.replace(assessment=found)


def _advise(scene: Scene, flags: Array, fisheye: bool, context: Context) -> tuple[str, ...]:
    names, component, advice = scene.views.name, scene.poses.component, []
    if PURE_ROTATION in flags:
        advice.append(ONLY_TURNS)
    if fisheye:
        advice.append(_MAYBE_FISHEYE)
    if weak := names[(flags != "") | (component < 0)].tolist():
        some = ", ".join(weak[:5]) + (f" and {len(weak) - 5} more" if len(weak) > 5 else "")
        advice.append(f"Shoot more around {some}: small steps sideways, with two thirds of each view in the next.")
    for index, views in enumerate(scene.poses.models[1:6], 1):
        advice.append(f"Model {index} has {names[views[0]]}. If it belongs with model 0, shoot the way between them.")
    if component.any() and not context.tool("backbone").uses_network(context):
        advice.append(_ADD_A_NETWORK)
    return tuple(advice)
