"""Depth as the backbone predicts it."""

from dataclasses import dataclass

import numpy as np

from recon.core import Context, DepthEstimator, DepthMap, Group, LocalModel, View, Views
from recon.geometry.graphs import pairs_apart
from recon.plugins.common.local_models.scale import scale_depth_to_model


@dataclass(frozen=True)
class FromBackbone(DepthEstimator):
    """Has the backbone reconstruct the view with its neighbours, and scales that depth to the model."""

    def uses_network(self, context: Context) -> bool:
        return bool(context.tool("backbone").uses_network(context))

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        columns = {name: [getattr(view, name) for view in views] for name in views[0].fields()}
        table, pairs = (
            Views.listed(**columns, camera=np.arange(len(views))),
            pairs_apart(len(views), range(1, 1 + len(views))),
        )
        cameras = model.cameras.replace(prior=model.cameras.params, focal_std=np.zeros(len(views)))
        local = context.reconstruct(Group(table, cameras, pairs, np.zeros(len(pairs), int)))
        if local is None or 0 not in local.view:
            return DepthMap(model.depth[0], model.confidence[0])
        row = local.rows_of(np.zeros(1, int))[0]
        return scale_depth_to_model(model, DepthMap(local.depth[row], local.confidence[row]))
