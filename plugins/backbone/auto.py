"""Geometry first, a network where geometry fails."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recon.core import Backbone, Context, Group, LocalModel
from recon.geometry.poses import centres_of
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.networks import store
from recon.plugins.common.networks.catalogue import MODELS
from recon.plugins.common.verification.inference import verify_local_model

_MIN_COVER = 0.05  # of an image, near points
_MIN_TRAVEL = 0.03  # of the depth


@dataclass(frozen=True)
class Auto(Backbone):
    """`geometric`, and a network for the groups where that leaves views out, holds one by few points, or has little
    parallax. The network's answer is kept if, checked against the matches, it holds more views firmly."""

    network: str = ""
    """The backbone to fall back on, or `none`. By default, the first in `recon models list` that is installed."""

    @property
    def delegates(self) -> tuple[str, ...]:
        stages = {name: model.stage.split(".") for name, model in MODELS.items()}
        ready = (
            s[1]
            for name, s in stages.items()
            if s[0] == "backbone" and store.folder_of(name).is_dir() and not store.missing(name)
        )
        network = self.network or next(ready, "none")
        return ("geometric",) if network == "none" else ("geometric", network)

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        backbones: list[Any] = [context.stage("backbone", name) for name in self.delegates]
        model = backbones[0].reconstruct(group, context)
        if len(backbones) == 1 or (firm := _firmly_held(model)) == len(group.views):
            return model
        predicted = backbones[1].reconstruct(group, context)
        checked = predicted and verify_local_model(context, group, predicted)
        return checked.model if checked and len(checked.model) > firm else model


def _firmly_held(model: LocalModel | None) -> int:
    if model is None or len(model) < 3:  # two views leave the focal length open, and a wall's pose too
        return 0
    if np.ptp(centres_of(model.cam_from_local), axis=0).max() < _MIN_TRAVEL * typical_depth(model):
        return 0
    return int(((model.confidence > 0.8).mean((1, 2)) > _MIN_COVER).sum())
