"""Edge alignment as in EPO's paper: AdamW steps on a pose MLP. Importing this module imports torch."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from recon.core import Array
from recon.geometry.arrays import norm
from recon.geometry.poses import centres_of, move_cameras, pose, rotation_angle, vector_angle
from recon.plugins.refine.epo.alignment import Alignment
from recon.plugins.refine.epo.fused import Fields, edge_losses


class _Convergence(NamedTuple):
    """A phase ends once the poses' change per step, averaged over a window, has stayed below a limit for as long."""

    window_steps: int
    max_change_deg: float


_CAMERA_PHASE = _Convergence(window_steps=25, max_change_deg=0.5)  # with the depth fixed
_DEPTH_PHASE = _Convergence(window_steps=50, max_change_deg=0.1)  # with everything free
_CHANGE_PERCENTILE = 95  # over the views, of their change in one step

_PEAK_LEARNING_RATE = 3e-3
_MIN_LEARNING_RATE = 1e-6
_WARM_UP_STEPS = 25
_INITIAL_CLAMP_PX = 10  # the distance to an edge beyond which a point has no gradient
_FINAL_CLAMP_PX = 6
_CLAMP_DECAY_STEPS = 1000
_PAIRS_PER_STEP = 1024
_MLP_WIDTH = 128
_MLP_HIDDEN_LAYERS = 4
_MLP_SKIP_LAYER = 2  # the first layer's output is added to this one's
_MIN_DEPTH = 1e-3  # in the normalized frame


class _Unknowns(nn.Module):
    """Corrections to n poses, to each camera's focal length, and to (n, p) depths."""

    def __init__(self, poses: Array, free_focals: Array, depths: torch.Tensor) -> None:
        super().__init__()
        self.initial_poses = nn.Buffer(torch.tensor(poses).float())
        self.initial_depths = nn.Buffer(depths)
        self.free_focals = nn.Buffer(torch.tensor(free_focals))
        self.layers = nn.ModuleList([nn.Linear(12, _MLP_WIDTH)])
        for _ in range(_MLP_HIDDEN_LAYERS):
            self.layers.append(nn.Linear(_MLP_WIDTH, _MLP_WIDTH))
        self.layers.append(nn.Linear(_MLP_WIDTH, 12))
        for parameter in self.layers[-1].parameters():
            nn.init.normal_(parameter, std=1e-8)
        self.translation_offset = nn.Parameter(torch.zeros(len(poses), 3))
        self.focal_change = nn.Parameter(torch.zeros(len(free_focals)))
        self.depth_affine = nn.Parameter(torch.zeros(2, *depths.shape))

    def poses(self) -> torch.Tensor:
        """(n, 3, 4): the initial poses plus the MLP's output, with the rotations restored by Gram-Schmidt."""
        first = self.layers[0](self.initial_poses.flatten(1)).relu()
        hidden = first
        for index in range(1, _MLP_HIDDEN_LAYERS + 1):
            hidden = self.layers[index](hidden).relu()
            if index == _MLP_SKIP_LAYER:
                hidden = hidden + first
        raw = self.initial_poses + self.layers[-1](hidden).view(-1, 3, 4)
        x = nn.functional.normalize(raw[:, 0, :3])
        y = nn.functional.normalize(raw[:, 1, :3] - (raw[:, 1, :3] * x).sum(1, keepdim=True) * x)
        rotations = torch.stack([x, y, torch.linalg.cross(x, y)], 1)
        translations = raw[:, :, 3] + self.translation_offset
        return torch.cat([rotations, translations[..., None]], 2)

    def focal_ratios(self) -> torch.Tensor:
        """Each camera's focal length over its initial one."""
        return 1 + self.focal_change * self.free_focals

    def depths(self) -> torch.Tensor:
        """(n, p): each point's initial depth under a scale and a shift of its own."""
        return (self.initial_depths * (1 + self.depth_affine[0]) + self.depth_affine[1]).clamp(min=_MIN_DEPTH)


def optimize(state: Alignment, max_steps: int) -> Alignment:
    """Refine the cameras until they converge, then the depth with them, in at most `max_steps` steps in all."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # The MLP works in a frame in which the cameras are centred, at a mean distance of 1.
    centres = centres_of(state.cam_from_world)
    origin = centres.mean(0)
    radius = norm(centres - origin).mean() + 1e-12
    initial_poses = move_cameras(pose(np.eye(3), -origin) / radius, state.cam_from_world)

    fields, depths = _pack_edge_maps(state, device)
    free_focals = ~state.cameras.fixed & ~state.cameras.fisheye
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        unknowns = _Unknowns(initial_poses, free_focals, depths / radius).to(device)
    poses = _train(unknowns, state, fields, initial_poses, max_steps)

    focal_ratios = unknowns.focal_ratios().detach().cpu().numpy()
    log_depth_ratios = (unknowns.depths() / unknowns.initial_depths).detach().log().cpu().numpy()
    return state.replace(
        cam_from_world=move_cameras(pose(radius * np.eye(3), origin), poses),
        cameras=state.cameras.with_focal(state.cameras.focal * focal_ratios),
        offsets=[old + change[: len(old)] for old, change in zip(state.offsets, log_depth_ratios, strict=True)],
    )


def _train(unknowns: _Unknowns, state: Alignment, fields: Fields, poses: Array, max_steps: int) -> Array:
    """Run both phases from the initial `poses`, and return the last poses that were evaluated."""
    device = fields.pixels.device
    optimizer = _make_optimizer(unknowns)
    all_pairs = np.array([(view, other) for view, own in enumerate(state.targets) for other in own if view < other])
    initial_focal, principal_point = _pack_intrinsics(state, device)
    rng = np.random.default_rng(0)
    changes: list[float] = []
    depth_is_free = False
    phase_start = 0

    for step in range(max_steps):
        for group in optimizer.param_groups:
            age = step - phase_start if group["restarts"] else step
            group["lr"] = _learning_rate(age, group["decay_steps"])
        batch = all_pairs[rng.permutation(len(all_pairs))[:_PAIRS_PER_STEP]]
        pairs = torch.tensor(np.concatenate([batch, batch[:, ::-1]]), device=device)
        clamp_px = float(np.interp(step, (0, _CLAMP_DECAY_STEPS), (_INITIAL_CLAMP_PX, _FINAL_CLAMP_PX)))

        predicted_poses = unknowns.poses()
        focal = initial_focal * unknowns.focal_ratios()[state.camera, None]
        matrices = _transfer_matrices(predicted_poses, focal, principal_point, pairs)
        depths = unknowns.depths() if depth_is_free else unknowns.initial_depths
        optimizer.zero_grad()
        losses = edge_losses(matrices, depths, pairs, fields, clamp_px, triton=device.type == "cuda")
        (losses.sum() / len(batch)).backward()
        optimizer.step()

        previous = poses
        poses = predicted_poses.detach().double().cpu().numpy()
        changes.append(_pose_change_deg(poses, previous))
        if _has_converged(changes, _DEPTH_PHASE if depth_is_free else _CAMERA_PHASE):
            if depth_is_free:
                break
            depth_is_free = True
            phase_start = step
    return poses


def _make_optimizer(unknowns: _Unknowns) -> torch.optim.AdamW:
    """Each group also has the length of its cosine schedule, and says whether that restarts in the second phase."""
    groups = [
        {"params": unknowns.layers.parameters(), "weight_decay": 0.01, "decay_steps": 3000, "restarts": False},
        {"params": [unknowns.translation_offset], "weight_decay": 0.1, "decay_steps": 3000, "restarts": False},
        {"params": [unknowns.focal_change], "weight_decay": 0.01, "decay_steps": 2000, "restarts": False},
        {"params": [unknowns.depth_affine], "weight_decay": 0.01, "decay_steps": 2000, "restarts": True},
    ]
    return torch.optim.AdamW(groups, eps=1e-10)


def _learning_rate(step: int, decay_steps: int) -> float:
    """A linear warm-up from 1% of the peak, then a cosine decay."""
    if step < _WARM_UP_STEPS:
        return _PEAK_LEARNING_RATE * (0.01 + 0.99 * step / _WARM_UP_STEPS)
    progress = min((step - _WARM_UP_STEPS) / decay_steps, 1)
    return _MIN_LEARNING_RATE + _PEAK_LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2


def _pose_change_deg(poses: Array, previous: Array) -> float:
    """A high percentile of the change in the rotations or in the translations' directions, whichever is larger."""
    rotation_change = rotation_angle(poses[:, :, :3], previous[:, :, :3])
    direction_change = vector_angle(poses[:, :, 3], previous[:, :, 3])
    return float(np.percentile([rotation_change, direction_change], _CHANGE_PERCENTILE, axis=1).max())


def _has_converged(changes: list[float], criterion: _Convergence) -> bool:
    window = criterion.window_steps
    needed = 2 * window - 1
    if len(changes) < needed:
        return False
    moving_average = np.convolve(changes[-needed:], np.ones(window) / window, "valid")
    return bool(moving_average.max() < criterion.max_change_deg)


def _transfer_matrices(
    poses: torch.Tensor, focal: torch.Tensor, principal_point: torch.Tensor, pairs: torch.Tensor
) -> torch.Tensor:
    """The (m, 3, 4) matrices of `edge_losses`: unproject from the first view, move to the second, and project."""
    first, second = pairs.T
    rotation = poses[second, :, :3] @ poses[first, :, :3].mT
    translation = poses[second, :, 3:] - rotation @ poses[first, :, 3:]
    to_camera = torch.cat([rotation[..., :2] / focal[first, None], rotation[..., 2:], translation], 2)
    to_pixels = to_camera[:, :2] * focal[second, :, None] + to_camera[:, 2:] * principal_point[second, :, None]
    return torch.cat([to_pixels, to_camera[:, 2:]], 1)


def _pack_intrinsics(state: Alignment, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Each view's fx and fy, and its principal point with pixel centres at whole numbers, both (n, 2)."""
    focal = np.array([state.focal(view) for view in range(len(state.maps))], np.float32)
    principal_point = np.array([edge_map.centre - 0.5 for edge_map in state.maps], np.float32)
    return torch.tensor(focal, device=device), torch.tensor(principal_point, device=device)


def _pack_edge_maps(state: Alignment, device: torch.device) -> tuple[Fields, torch.Tensor]:
    """All views' points and distance fields, and the points' (n, p) depths, padded to one shape."""
    extents = np.array([(len(edge_map.points), *edge_map.nearest.shape[::-1]) for edge_map in state.maps])
    max_points, max_width, max_height = extents.max(0)
    pixels = np.ones((len(extents), max_points, 2), np.float32)
    depths = np.ones((len(extents), max_points), np.float32)
    distances = np.zeros((len(extents), max_height, max_width), np.float32)
    for view, edge_map in enumerate(state.maps):
        count, width, height = extents[view]
        pixels[view, :count] = edge_map.points[:, :2]
        depths[view, :count] = state.local_points(view)[:, 2]
        distances[view, :height, :width] = edge_map.distance_field()
    fields = Fields(
        pixels=torch.tensor(pixels, device=device),
        distances=torch.tensor(distances, device=device),
        extents=torch.tensor(extents, device=device),
    )
    return fields, torch.tensor(depths, device=device)
