"""Edge alignment as EPO's paper does it: first-order steps on a pose MLP. Importing this module imports torch."""

import math

import numpy as np
import torch
from torch import nn

from recon.core import Array
from recon.geometry.arrays import norm
from recon.geometry.poses import centres_of, move_cameras, pose, rotation_angle, vector_angle
from recon.plugins.refine.epo.alignment import Alignment
from recon.plugins.refine.epo.fused import Fields, edge_losses

_RATE, _WARM_UP = 3e-3, 25
_HORIZONS = 3000, 3000, 2000, 2000  # of the MLP, the translations, the focal lengths and the depths
_CLAMPS = (0, 1000), (10, 6)  # steps, and pixels
_PHASES = (25, 0.5), (50, 0.1)  # the steps for which the poses must have moved less than so many degrees
_PAIRS = 1024
_WIDTH = 128


class _Unknowns(nn.Module):
    def __init__(self, poses: Array, cameras: int, depths: torch.Tensor) -> None:
        super().__init__()
        self.start, self.depths = nn.Buffer(torch.tensor(poses).float()), nn.Buffer(depths)
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in [(12, _WIDTH), *[(_WIDTH, _WIDTH)] * 4, (_WIDTH, 12)])
        for parameter in self.layers[-1].parameters():
            nn.init.normal_(parameter, std=1e-8)
        self.shift, self.zoom = nn.Parameter(torch.zeros(len(poses), 3)), nn.Parameter(torch.zeros(cameras))
        self.affine = nn.Parameter(torch.zeros(2, *depths.shape))

    def poses(self) -> torch.Tensor:
        hidden = first = self.layers[0](self.start.flatten(1)).relu()
        for index in range(1, 5):
            hidden = self.layers[index](hidden).relu() + (first if index == 2 else 0)
        raw = self.start + self.layers[5](hidden).view(-1, 3, 4)
        x = nn.functional.normalize(raw[:, 0, :3])
        y = nn.functional.normalize(raw[:, 1, :3] - (raw[:, 1, :3] * x).sum(1, keepdim=True) * x)
        return torch.cat([torch.stack([x, y, torch.linalg.cross(x, y)], 1), (raw[:, :, 3] + self.shift)[..., None]], 2)

    def depth(self) -> torch.Tensor:
        return (self.depths * (1 + self.affine[0]) + self.affine[1]).clamp(min=1e-3)


def descended(state: Alignment, steps: int) -> Alignment:
    """The state after both phases, or after `steps` steps."""
    device, centres = torch.device("cuda" if torch.cuda.is_available() else "cpu"), centres_of(state.cam_from_world)
    size = norm(centres - centres.mean(0)).mean() + 1e-12
    start = move_cameras(pose(np.eye(3), -centres.mean(0)) / size, state.cam_from_world)
    fields, depths = _fields(state, device)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        unknowns = _Unknowns(start, len(state.cameras), depths / size).to(device)
    groups = [unknowns.layers.parameters(), [unknowns.shift], [unknowns.zoom], [unknowns.affine]]
    decays = 0.01, 0.1, 0.01, 0.01
    optimizer = torch.optim.AdamW(
        [{"params": g, "weight_decay": d} for g, d in zip(groups, decays, strict=True)], eps=1e-10
    )

    edges = np.array([(view, other) for view, own in enumerate(state.targets) for other in own if view < other])
    free = torch.tensor(~state.cameras.fixed & ~state.cameras.fisheye, device=device)
    lenses = [[*state.focal(view), *(each.centre - 0.5)] for view, each in enumerate(state.maps)]
    lens, rng = torch.tensor(lenses, dtype=torch.float32, device=device), np.random.default_rng(0)
    previous, changes, began = start, list[float](), [0]
    for step in range(steps):
        ages = step, step, step, step - began[-1]
        for group, age, horizon in zip(optimizer.param_groups, ages, _HORIZONS, strict=True):
            group["lr"] = _rate(age, horizon)
        batch = edges[rng.permutation(len(edges))[:_PAIRS]]
        pairs, poses = torch.tensor(np.concatenate([batch, batch[:, ::-1]]), device=device), unknowns.poses()
        focal = lens[:, :2] * (1 + unknowns.zoom * free)[state.camera, None]
        matrices, depth = (
            _matrices(poses, focal, lens[:, 2:], pairs),
            unknowns.depth() if len(began) > 1 else unknowns.depths,
        )
        optimizer.zero_grad()
        losses = edge_losses(matrices, depth, pairs, fields, float(np.interp(step, *_CLAMPS)), device.type == "cuda")
        (losses.sum() / len(batch)).backward()
        optimizer.step()

        current = poses.detach().double().cpu().numpy()
        moves = rotation_angle(current[:, :, :3], previous[:, :, :3]), vector_angle(current[:, :, 3], previous[:, :, 3])
        previous, changes = current, [*changes, np.percentile(moves, 95, axis=1).max()]
        if _settled(changes, *_PHASES[len(began) - 1]):
            began.append(step)
            if len(began) > len(_PHASES):
                break

    gains = (unknowns.depth() / unknowns.depths).detach().log().cpu().numpy()
    return state.replace(
        cam_from_world=move_cameras(pose(size * np.eye(3), centres.mean(0)), previous),
        cameras=state.cameras.with_focal(state.cameras.focal * (1 + unknowns.zoom * free).detach().cpu().numpy()),
        offsets=[old + gain[: len(old)] for old, gain in zip(state.offsets, gains, strict=True)],
    )


def _rate(age: int, horizon: int) -> float:
    if age < _WARM_UP:
        return _RATE * (0.01 + 0.99 * age / _WARM_UP)
    return 1e-6 + _RATE * (1 + math.cos(math.pi * min((age - _WARM_UP) / horizon, 1))) / 2


def _settled(changes: list[float], window: int, limit: float) -> bool:
    recent = changes[-(2 * window - 1) :]
    return len(recent) == 2 * window - 1 and np.convolve(recent, np.ones(window) / window, "valid").max() < limit


def _matrices(poses: torch.Tensor, focal: torch.Tensor, centre: torch.Tensor, pairs: torch.Tensor) -> torch.Tensor:
    first, second = pairs.T
    rotation = poses[second, :, :3] @ poses[first, :, :3].mT
    shift = poses[second, :, 3:] - rotation @ poses[first, :, 3:]
    moved = torch.cat([rotation[..., :2] / focal[first, None], rotation[..., 2:], shift], 2)
    return torch.cat([moved[:, :2] * focal[second, :, None] + moved[:, 2:] * centre[second, :, None], moved[:, 2:]], 1)


def _fields(state: Alignment, device: torch.device) -> tuple[Fields, torch.Tensor]:
    extents = np.array([(len(each.points), *each.nearest.shape[::-1]) for each in state.maps])
    points, columns, rows = extents.max(0)
    table, distances = (
        np.ones((len(extents), points, 3), np.float32),
        np.zeros((len(extents), rows, columns), np.float32),
    )
    for view, (each, (count, width, height)) in enumerate(zip(state.maps, extents, strict=True)):
        table[view, :count] = np.column_stack([each.points[:, :2], state.local_points(view)[:, 2]])
        distances[view, :height, :width] = each.distances()
    pixels, depths, *rest = (
        torch.tensor(np.ascontiguousarray(a), device=device)
        for a in (table[..., :2], table[..., 2], distances, extents)
    )
    return Fields(pixels, *rest), depths
