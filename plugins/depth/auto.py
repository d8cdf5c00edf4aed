"""The default depth tool, which chooses between the backbone and stereo."""

from dataclasses import dataclass

from recon.core import Context, DepthEstimator, DepthMap, LocalModel, View


@dataclass(frozen=True)
class Auto(DepthEstimator):
    """Uses the backbone's depth if the backbone is a network, and multi-view stereo otherwise."""

    delegates = ("stereo", "backbone")

    def uses_network(self, context: Context) -> bool:
        return bool(context.tool("backbone").learned)

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        delegate = context.stage("depth", "backbone" if self.uses_network(context) else "stereo")
        assert isinstance(delegate, DepthEstimator)
        return delegate.estimate(views, model, context)
