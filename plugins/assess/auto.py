"""The verdict on a finished model, whichever stages made it."""

import logging
from dataclasses import dataclass

import numpy as np

from recon.core import Assessment, Assessor, Context, Scene
from recon.plugins.assess.advice import advise
from recon.plugins.assess.findings import Findings, examine_model
from recon.plugins.assess.flags import PURE_ROTATION
from recon.plugins.common.results.diagnosis import PURE_ROTATION_ADVICE
from recon.plugins.common.results.wording import list_names

log = logging.getLogger(__name__)

_MIN_RELIABLE_FRACTION = 0.5  # of all the images, that the largest model must have without a flag to be of use


@dataclass(frozen=True)
class Auto(Assessor):
    """Flags the views whose poses may be wrong, and gives the verdict. A view is flagged if it has few observations, a
    large reprojection error or an uncertain rotation, if unmodelled distortion may have bent the model there, if its
    matches or its known pose would put it elsewhere, or if it depends on flagged views. The verdict follows from the
    flags, the overall reprojection error and the unregistered images."""

    def run(self, scene: Scene, context: Context) -> Scene:
        findings = examine_model(scene, context)
        assessment = _give_verdict(scene, context, findings)
        log.debug("the verdict is %s. %s", assessment.verdict, assessment.summary)
        return scene.replace(assessment=assessment)


def _give_verdict(scene: Scene, context: Context, findings: Findings) -> Assessment:
    flags = findings.flags
    largest_model_flags = flags[scene.poses.models[0]]
    if PURE_ROTATION in largest_model_flags:
        summary = f"Do not trust this model. {PURE_ROTATION_ADVICE}"
        return Assessment("unsound", summary, flags, (PURE_ROTATION_ADVICE,))

    faults = "; ".join(_describe_faults(scene, findings))
    if not faults:
        summary = f"The model can be trusted: all {findings.image_count} images are registered and well constrained."
        return Assessment("sound", summary, flags)

    advice = advise(scene, context, findings)
    reliable_count = np.sum(largest_model_flags == "")
    if findings.fits_badly or reliable_count < _MIN_RELIABLE_FRACTION * findings.image_count:
        return Assessment("unsound", f"Do not trust this as a model of the whole scene: {faults}.", flags, advice)
    return Assessment("partial", f"Use the model with care: {faults}.", flags, advice)


def _describe_faults(scene: Scene, findings: Findings) -> list[str]:
    """A clause for each thing that keeps the model from being sound."""
    damaged = scene.inputs.select((scene.inputs.role != "") & (scene.inputs.fraction < 1))
    faults = [f"{name} is damaged: {reason}" for name, reason in zip(damaged.name, damaged.reason, strict=True)]
    if findings.unregistered_count:
        faults.append(f"{findings.unregistered_count} of {findings.image_count} images were not registered")
    if len(scene.poses.models) > 1:
        faults.append(f"the images fell into {len(scene.poses.models)} separate models")
    flagged_count = np.count_nonzero(findings.flags)
    if flagged_count:
        faults.append(f"{flagged_count} of {findings.image_count} poses may be wrong")
    if findings.misfits.any():
        names = list_names(scene.views.name[findings.misfits].tolist())
        remedy = ", but would if they were inverted" if findings.known_poses_inverted else ""
        faults.append(f"the known poses of {names} do not fit the images{remedy}")
    if findings.fits_badly:
        faults.append(f"the mean reprojection error is {findings.mean_error_px:.1f} pixels")
    if findings.maybe_fisheye:
        faults.append("the lens may be a fisheye")
    return list(dict.fromkeys(faults))
