"""Depth from whatever is at hand."""

from dataclasses import dataclass

from recon.core import Context, DepthEstimator, DepthMap, LocalModel, View


@dataclass(frozen=True)
class Auto(DepthEstimator):
    """The backbone's depth if the backbone is a network, and stereo otherwise."""

    delegates = ("stereo", "backbone")

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        chosen = context.stage("depth", "backbone" if context.tool("backbone").learned else "stereo")
        assert isinstance(chosen, DepthEstimator)
        return chosen.estimate(views, model, context)
