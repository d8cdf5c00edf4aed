"""Bundle adjustment on recon's own solver."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge

from recon.core import Context, Refiner, Scene
from recon.geometry.adjustment import adjust
from recon.plugins.common.adjusting import refined


@dataclass(frozen=True)
class Schur(Refiner):
    """Bundle adjustment by Levenberg-Marquardt with analytic Jacobians and the Schur complement."""

    iterations: Annotated[int, Ge(1)] = 30
    """The most in each round."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return refined(scene, adjust, self.iterations)
