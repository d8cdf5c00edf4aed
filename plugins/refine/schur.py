"""Bundle adjustment on recon's own solver."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge

from recon.core import Context, Refiner, Scene
from recon.geometry.adjustment import adjust
from recon.plugins.common.adjustment.keyframes import refine_through_keyframes
from recon.plugins.common.adjustment.rounds import RealLoss, run_bundle_adjustment


@dataclass(frozen=True)
class Schur(Refiner):
    """Bundle adjustment by Levenberg-Marquardt with analytic Jacobians and the Schur complement."""

    iterations: Annotated[int, Ge(1)] = 30
    """The maximum number of iterations in each round of adjustment."""
    loss: RealLoss = "cauchy"
    """The robust loss on real tracks in the first rounds. The final rounds use Cauchy, and virtual tracks arctan."""
    keyframes: bool = False
    """Whether to adjust only a video's keyframes, and then fit the frames between them to the points."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if self.keyframes:
            return refine_through_keyframes(scene, self._adjust)
        return self._adjust(scene)

    def _adjust(self, scene: Scene) -> Scene:
        return run_bundle_adjustment(scene, adjust, self.iterations, self.loss)
