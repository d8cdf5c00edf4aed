"""Global ray-field optimisation (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt

from recon.core import Array, Context, Refiner, Scene, TrackKind, Tracks
from recon.geometry.arrays import indices_by, norm, weighted_median
from recon.geometry.poses import centres_of, invert, transform
from recon.geometry.ray_field import Priors, RayMatches, solve_ray_field
from recon.plugins.common.local_models.averaging import label_model_components, motions_of
from recon.plugins.common.local_models.depth_grids import assign_views_to_models, typical_depth
from recon.plugins.common.tracks import triangulated


@dataclass(frozen=True)
class RayField(Refiner):
    """Closes loops and stiffens the path: each ray's point should lie on its matched rays, and the poses should
    keep to their local models. Without `tracks.rays` it is a pose graph."""

    needs = ("poses", "locals", "edges")
    changes = ("poses", "tracks")

    prior_error: Annotated[float, Gt(0)] = 0.001
    """The least error to expect of a local model's rotations in radians, and of its baselines over the depth."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not scene.locals:
            return scene
        rays, others = (scene.tracks.select((scene.tracks.kind == TrackKind.RAY) == wanted) for wanted in (True, False))
        home = rays.view[rays.offsets[:-1]]
        owner = assign_views_to_models(scene, *label_model_components(scene))[home]
        points = transform(scene.poses.cam_from_world[home], rays.xyz) / _scales(scene)[owner, None]

        motions = motions_of(scene, np.arange(len(scene.locals)))
        motions = motions.select(scene.poses.together(motions.pairs))
        priors = Priors(motions, np.array([typical_depth(model) for model in scene.locals]), self.prior_error)
        camera, point = scene.views.camera[rays.view], rays.point
        pairs, weight = np.column_stack([home[point], rays.view]), rays.weight * scene.cameras.focal[camera]
        matches = RayMatches(pairs, points[point], owner[point], scene.cameras.rays(camera, rays.pixels), weight)
        usable = scene.poses.together(pairs) & (owner[point] >= 0)
        matches = matches.select(usable & (pairs[:, 0] != pairs[:, 1]))
        poses, scales = solve_ray_field(scene.poses.cam_from_world, _scales(scene), priors, matches)

        scene = scene.replace(poses=scene.poses.replace(cam_from_world=poses))
        rays = rays.replace(xyz=transform(invert(poses)[home], points * scales[owner, None])).observed(usable)
        others = triangulated(scene, others.observed(scene.poses.posed[others.view]))
        return scene.replace(tracks=Tracks.concatenate([others, rays]))


def _scales(scene: Scene) -> Array:
    """The world's units in one of each local model's."""
    motions, scales = motions_of(scene, np.arange(len(scene.locals))), np.ones(len(scene.locals))
    lengths = norm(np.diff(centres_of(scene.poses.cam_from_world)[motions.pairs], axis=1))[:, 0]
    usable = np.flatnonzero(scene.poses.together(motions.pairs))
    for index, own in indices_by(motions.model[usable]).items():
        local = norm(motions.second_from_first[usable[own], :, 3])
        scales[index] = weighted_median(lengths[usable[own]] / (local + 1e-30), local)
    return scales.clip(1e-12)
