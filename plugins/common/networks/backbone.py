"""The base of feed-forward backbones. An adapter only runs its network on a batch of images."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from recon.core import Array, Backbone, Context, Group, InputError, LocalModel
from recon.geometry.arrays import unit
from recon.geometry.graphs import adjacency, label_components
from recon.geometry.poses import centres_of, mean_rotation, nearest_rotation, pose, rotate
from recon.plugins.common.images.reading import read_mask
from recon.plugins.common.local_models.depth_grids import transform_model
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, device_of

_DEPTH_CELLS, _RAY_CELLS = (256, 256), (24, 24)
_TOKEN_BYTES = 150_000
_SHARED = 2  # views between the parts of a group that does not fit in memory


@dataclass(frozen=True)
class Prediction:
    """What a network says of a batch of images, a row for each."""

    cam_from_local: Array
    focal: Array
    """fx and fy, in the images' pixels."""
    depth: Array
    """Along z, at any resolution."""
    sureness: Array
    """Of each depth: positive, on any scale, and 0 where there is none."""
    rays: Array | None = None
    """(n, rows, columns, 4): directions in each camera's frame, and their sureness."""


@dataclass(frozen=True)
class FeedForward(Learned, Backbone):
    """Gives a network upright pinhole images, and takes its answer back to the views' own pixels."""

    side: ClassVar[int] = 518
    patch: ClassVar[int] = 14

    @abstractmethod
    def predict(self, network: Any, images: Array) -> Prediction:
        """Run the network on (n, height, width, 3) 8-bit RGB images."""

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        import torch

        count = len(group.views)
        with self.running() as network:
            most, device = count, device_of(network)
            if device.type == "cuda":
                free = (
                    torch.cuda.mem_get_info(device)[0]
                    + torch.cuda.memory_reserved(device)
                    - torch.cuda.memory_allocated(device)
                )
                most = min(most, max(free // (_TOKEN_BYTES * (self.side // self.patch) ** 2), _SHARED + 1))
            while True:
                try:
                    return self._in_parts(network, group, most)
                except (torch.OutOfMemoryError, MemoryError):
                    if most <= _SHARED + 1:
                        raise InputError(
                            f"{self.model} runs out of memory on {device}, even for {most} images."
                        ) from None
                most = max(most * 2 // 3, _SHARED + 1)
                torch.cuda.empty_cache()

    def _in_parts(self, network: Any, group: Group, most: int) -> LocalModel | None:
        count = len(group.views)
        order = np.arange(count)
        if most < count and not label_components(count, group.pairs).any():  # so that neighbours in the order overlap
            graph = adjacency(count, group.pairs)
            order = scipy.sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(int)
        whole = None
        for start in range(0, max(count - _SHARED, 1), max(most - _SHARED, 1)):
            rows = order[start : start + most]
            canvas = Canvas(
                group.views.select(rows), group.cameras.select(group.views.camera[rows]), self.side, self.patch
            )
            part = local_model(canvas, self.predict(network, canvas.images()), self.model)
            part = part.replace(view=rows[part.view])
            whole = _joined(whole, part) if whole else part
        return whole.select(np.argsort(whole.view)) if whole and len(whole) > 1 else None


def local_model(canvas: Canvas, found: Prediction, name: str) -> LocalModel:
    """A prediction on a canvas as a model of those views for which it makes sense."""
    focal, back = np.sqrt(np.abs(found.focal / canvas.zoom).prod(1)), canvas.view_from_canvas
    (depth, inside), (sureness, _) = (canvas.grids(each, _DEPTH_CELLS) for each in (found.depth, found.sureness))
    inside &= np.isfinite(depth) & (depth > 0) & np.isfinite(sureness) & (sureness > 0)
    for row, view in enumerate(canvas.views):
        if (mask := read_mask(view, _DEPTH_CELLS)) is not None:
            inside[row] &= mask
    rays = None
    if found.rays is not None:
        rays, known = canvas.grids(np.nan_to_num(found.rays), _RAY_CELLS)
        directions = rotate(back[:, None, None], unit(rays[..., :3]))
        rays = np.concatenate([directions, _confidence(rays[..., 3], known)[..., None]], axis=3).astype(np.float32)
    sound = np.isfinite(found.cam_from_local).all((1, 2)) & inside.any((1, 2))
    sound &= (focal > 0.1 * canvas.cameras.diagonal) & (focal < 50 * canvas.cameras.diagonal)
    poses = back @ np.nan_to_num(found.cam_from_local[:, :3].astype(float))
    poses[:, :, :3] = [nearest_rotation(each) for each in poses[:, :, :3]]
    depth, confidence = np.where(inside, depth, 1).astype(np.float32), _confidence(sureness, inside).astype(np.float16)
    cameras = canvas.cameras.with_focal(np.where(sound, focal, 1))
    return LocalModel(np.arange(len(poses)), poses, cameras, depth, confidence, name, None, rays).select(sound)


def focal_of(points: Array) -> Array:
    """fx and fy of the centred pinholes that best explain (n, height, width, 3) points in their cameras' frames."""
    height, width = points.shape[1:3]
    offsets = np.stack(np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2), axis=-1)
    slopes = (points[..., :2] / points[..., 2:])[:, ::7, ::7]
    slopes = slopes - slopes.mean((1, 2), keepdims=True)
    return (slopes * offsets[::7, ::7]).sum((1, 2)) / ((slopes**2).sum((1, 2)) + 1e-30)


def _confidence(sureness: Array, known: Array) -> Array:
    """From 0 to 1, with the median at 0.8: each network has a scale of its own."""
    sureness = np.where(known, sureness, 0)
    return sureness / (sureness + (np.median(sureness[known]) / 4 if known.any() else 1) + 1e-30)


def _joined(whole: LocalModel, part: LocalModel) -> LocalModel:
    """With the new views of another model, brought into its frame through the views that they share."""
    _, here, there = np.intersect1d(whole.view, part.view, return_indices=True)
    if not len(here):
        return max(whole, part, key=len)
    scale = float(np.median(whole.depth[here] / part.depth[there]))
    rotation = scale * mean_rotation(part.cam_from_local[there], whole.cam_from_local[here])
    shift = centres_of(whole.cam_from_local[here]).mean(0) - rotation @ centres_of(part.cam_from_local[there]).mean(0)
    part = transform_model(part.select(~np.isin(part.view, whole.view)), pose(rotation, shift))
    arrays = {name: value for name, value in whole.fields().items() if isinstance(value, np.ndarray)}
    arrays = {name: np.concatenate([value, getattr(part, name)]) for name, value in arrays.items()}
    return whole.replace(**arrays, cameras=whole.cameras.concatenate([whole.cameras, part.cameras]))
