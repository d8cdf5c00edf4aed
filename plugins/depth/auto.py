"""Depth from whatever is at hand."""

from dataclasses import dataclass

from recon.core import Context, DepthEstimator, DepthMap, LocalModel, View


@dataclass(frozen=True)
class Auto(DepthEstimator):
    """The backbone's depth if the backbone is a network, and stereo otherwise."""

    delegates = ("stereo", "backbone")

    def uses_network(self, context: Context) -> bool:
        return bool(context.tool("backbone").learned)

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        chosen = context.stage("depth", "backbone" if self.uses_network(context) else "stereo")
        assert isinstance(chosen, DepthEstimator)
        return chosen.estimate(views, model, context)
