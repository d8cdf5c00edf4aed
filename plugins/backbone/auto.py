"""The default backbone: geometry first, and a network where geometry fails."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recon.core import Backbone, Context, Group, LocalModel
from recon.geometry.poses import centres_of
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.networks import store
from recon.plugins.common.pairs.two_view_geometry import group_matches
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS
from recon.plugins.common.verification.checks import verify_local_model

_MIN_VIEWS = 4  # fewer leave the focal length ambiguous, and in front of a plane the poses too
_MIN_BASELINE_OVER_DEPTH = 0.03  # below this, a model is close to a pure rotation
_MIN_CONFIDENCE = 0.8  # of a depth cell that counts as near a triangulated point
_MIN_COVERED_FRACTION = 0.05  # of a view's cells that must be near one for its pose to be well constrained


@dataclass(frozen=True)
class Auto(Backbone):
    """Runs `geometric`, and falls back on a network for the groups that come out weak.

    A group is weak if a view is unregistered or sees few points, or if the baseline is short. The network's model is
    verified against the matches, and is kept if it then has more views than `geometric` constrained well.
    """

    network: str = ""
    """The backbone to fall back on, or `none`. By default, the first in `recon models list` that is installed."""

    @property
    def delegates(self) -> tuple[str, ...]:
        network = self.network or _default_network()
        return ("geometric",) if network == "none" else ("geometric", network)

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        backbones: list[Any] = [context.stage("backbone", name) for name in self.delegates]
        model = backbones[0].reconstruct(group, context)
        if len(backbones) == 1:
            return model
        well_constrained = _count_well_constrained_views(model)
        if well_constrained == len(group.views):
            return model

        predicted = backbones[1].reconstruct(group, context)
        if not predicted:
            return model
        verification = verify_local_model(context, group, predicted)
        if verification and len(verification.model) > well_constrained:
            return verification.model
        # Blank walls give a few false matches. A model of those alone must not outvote the network's other models.
        is_supported = sum(map(len, group_matches(context, group))) >= STRONG_INLIERS
        return model if well_constrained or is_supported else None


def _default_network() -> str:
    usable = store.find_usable(Backbone.kind)
    return usable.stage_name if usable else "none"


def _count_well_constrained_views(model: LocalModel | None) -> int:
    if model is None or len(model) < _MIN_VIEWS:
        return 0
    baseline = np.ptp(centres_of(model.cam_from_local), axis=0).max()
    if baseline < _MIN_BASELINE_OVER_DEPTH * typical_depth(model):
        return 0
    covered_fraction = (model.confidence > _MIN_CONFIDENCE).mean((1, 2))
    return int((covered_fraction > _MIN_COVERED_FRACTION).sum())
