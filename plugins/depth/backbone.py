"""The depth tool that takes the backbone's predicted depth."""

from dataclasses import dataclass

import numpy as np

from recon.core import Context, DepthEstimator, DepthMap, Group, LocalModel, View, Views
from recon.geometry.graphs import pairs_apart
from recon.plugins.common.local_models.scale import scale_depth_to_model


@dataclass(frozen=True)
class FromBackbone(DepthEstimator):
    """Runs the backbone on the view and its neighbours, and scales the view's predicted depth to the model."""

    def uses_network(self, context: Context) -> bool:
        return bool(context.tool("backbone").uses_network(context))

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        predicted = context.reconstruct(_build_group(views, model))
        if predicted is None or 0 not in predicted.view:  # fall back on the model's own coarse depth
            return DepthMap(model.depth[0], model.confidence[0])
        (row,) = predicted.rows_of(np.array([0]))
        return scale_depth_to_model(model, DepthMap(predicted.depth[row], predicted.confidence[row]))


def _build_group(views: tuple[View, ...], model: LocalModel) -> Group:
    """Make a group of the views and all their pairs, with the model's intrinsics fixed."""
    count = len(views)
    columns = {name: [getattr(view, name) for view in views] for name in views[0].fields()}
    table = Views.listed(**columns, camera=np.arange(count))
    cameras = model.cameras.replace(prior=model.cameras.params, focal_std=np.zeros(count))
    pairs = pairs_apart(count, range(1, count + 1))
    return Group(table, cameras, pairs, effort=np.zeros(len(pairs), int))
