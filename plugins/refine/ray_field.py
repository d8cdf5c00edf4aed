"""Global ray-field optimisation (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt

from recon.core import Array, Context, Refiner, Scene, TrackKind, Tracks
from recon.geometry.arrays import indices_by, norm, weighted_median
from recon.geometry.averaging import Motions
from recon.geometry.poses import centres_of, invert, transform
from recon.geometry.ray_field import Priors, RayMatches, solve_ray_field
from recon.plugins.common.local_models.alignment import assign_views_to_models
from recon.plugins.common.local_models.averaging import label_model_components, motions_of
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.tracks import triangulated


@dataclass(frozen=True)
class RayField(Refiner):
    """Closes loops and reduces drift by GRF-Recon's ray-field optimisation. Each keyframe's points should lie on the
    rays that they were matched to, and the relative poses should agree with the local models. Without `tracks.rays`,
    this is pose graph optimisation."""

    needs = ("poses", "locals", "edges")
    changes = ("poses", "tracks")

    prior_error: Annotated[float, Gt(0)] = 0.001
    """The minimum standard deviation of a local model's rotations in radians, and of its baselines over its depth."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not scene.locals:
            return scene
        motions = motions_of(scene, np.arange(len(scene.locals)))
        motions = motions.select(scene.poses.together(motions.pairs))
        depths = np.array([typical_depth(model) for model in scene.locals])
        scales = _estimate_model_scales(scene, motions)

        # A ray's point moves with the keyframe that first observes it, and scales with that keyframe's local model.
        is_ray = scene.tracks.kind == TrackKind.RAY
        rays = scene.tracks.select(is_ray)
        keyframe = rays.view[rays.offsets[:-1]]
        model = assign_views_to_models(scene, *label_model_components(scene))[keyframe]
        local_points = transform(scene.poses.cam_from_world[keyframe], rays.xyz) / scales[model, None]

        matches = _list_ray_matches(scene, rays, keyframe, model, local_points)
        usable = scene.poses.together(matches.pairs) & (matches.model >= 0)
        in_other_view = matches.pairs[:, 0] != matches.pairs[:, 1]
        priors = Priors(motions, depths, self.prior_error)
        matches = matches.select(usable & in_other_view)
        poses, scales = solve_ray_field(scene.poses.cam_from_world, scales, priors, matches)
        scene = scene.replace(poses=scene.poses.replace(cam_from_world=poses))

        xyz = transform(invert(poses)[keyframe], local_points * scales[model, None])
        rays = rays.replace(xyz=xyz).observed(usable)
        others = scene.tracks.select(~is_ray)
        others = triangulated(scene, others.observed(scene.poses.posed[others.view]))
        return scene.replace(tracks=Tracks.concatenate([others, rays]))


def _estimate_model_scales(scene: Scene, motions: Motions) -> Array:
    """The length of each local model's unit in the world, by the median ratio of baselines."""
    centres = centres_of(scene.poses.cam_from_world)
    world_baselines = norm(centres[motions.pairs[:, 1]] - centres[motions.pairs[:, 0]])
    scales = np.ones(len(scene.locals))
    for model, rows in indices_by(motions.model).items():
        local_baselines = norm(motions.second_from_first[rows, :, 3])
        scales[model] = weighted_median(world_baselines[rows] / (local_baselines + 1e-30), local_baselines)
    return scales.clip(1e-12)


def _list_ray_matches(scene: Scene, rays: Tracks, keyframe: Array, model: Array, local_points: Array) -> RayMatches:
    """One match for each observation. `keyframe`, `model` and `local_points` have one row for each track."""
    camera = scene.views.camera[rays.view]
    return RayMatches(
        pairs=np.column_stack([keyframe[rays.point], rays.view]),
        point=local_points[rays.point],
        model=model[rays.point],
        ray=scene.cameras.rays(camera, rays.pixels),
        weight=rays.weight * scene.cameras.focal[camera],
    )
