"""The base class of feed-forward backbones. An adapter only builds its network and runs it on a batch of images."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from recon.core import Array, Backbone, Context, Group, InputError, LocalModel
from recon.geometry.graphs import adjacency, label_components
from recon.geometry.poses import centres_of, mean_rotation, similarity_between
from recon.plugins.common.local_models.alignment import transform_model
from recon.plugins.common.local_models.scale import estimate_depth_scale
from recon.plugins.common.networks.backbone import Prediction, local_model
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, device_of

_BYTES_PER_TOKEN = 150_000  # of GPU memory, for the first guess of how many views fit
_BATCH_OVERLAP = 2  # views that consecutive batches have in common, through which they are aligned
_MIN_BATCH_SIZE = _BATCH_OVERLAP + 1


@dataclass(frozen=True)
class FeedForward(Learned, Backbone):
    """Runs a network on a group's upright, undistorted images, in overlapping batches if they do not fit in memory."""

    side: ClassVar[int] = 518
    """The long side of the network's input, in pixels."""
    patch: ClassVar[int] = 14
    """The side of its patches, in pixels."""

    @abstractmethod
    def predict(self, network: Any, images: Array) -> Prediction:
        """Run the network on (n, height, width, 3) uint8 RGB images."""

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        import torch

        with self.open_network() as network:
            device = device_of(network)
            batch_size = len(group.views)
            if device.type == "cuda":
                batch_size = min(batch_size, self._estimate_batch_size(device))
            while True:
                try:
                    return self._reconstruct_in_batches(network, group, batch_size)
                except (torch.OutOfMemoryError, MemoryError):
                    if batch_size <= _MIN_BATCH_SIZE:
                        message = f"{self.model} runs out of memory on {device}, even for {batch_size} images."
                        raise InputError(message) from None
                batch_size = max(batch_size * 2 // 3, _MIN_BATCH_SIZE)
                torch.cuda.empty_cache()

    def _estimate_batch_size(self, device: Any) -> int:
        """How many views should fit in a GPU's free memory."""
        import torch

        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
        tokens_per_view = (self.side // self.patch) ** 2
        return max(free_bytes // (_BYTES_PER_TOKEN * tokens_per_view), _MIN_BATCH_SIZE)

    def _reconstruct_in_batches(self, network: Any, group: Group, batch_size: int) -> LocalModel | None:
        merged = None
        for rows in _split_into_batches(group, batch_size):
            cameras = group.cameras.select(group.views.camera[rows])
            canvas = Canvas(group.views.select(rows), cameras, self.side, self.patch)
            batch = local_model(canvas, self.predict(network, canvas.images()), self.model)
            batch = batch.replace(view=rows[batch.view])
            merged = _merge_batch(merged, batch) if merged else batch
        if merged is None or len(merged) < 2:
            return None
        return merged.select(np.argsort(merged.view))


def _split_into_batches(group: Group, batch_size: int) -> list[Array]:
    """Overlapping runs of a group's rows, in an order that keeps paired views together."""
    count = len(group.views)
    order = np.arange(count)
    if batch_size < count and not label_components(count, group.pairs).any():
        graph = adjacency(count, group.pairs)
        order = scipy.sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(int)
    stop = max(count - _BATCH_OVERLAP, 1)
    step = max(batch_size - _BATCH_OVERLAP, 1)
    return [order[start : start + batch_size] for start in range(0, stop, step)]


def _merge_batch(merged: LocalModel, batch: LocalModel) -> LocalModel:
    """Add a batch's new views, aligned through the common ones. With none in common, keep the larger model."""
    _, merged_rows, batch_rows = np.intersect1d(merged.view, batch.view, return_indices=True)
    if not len(merged_rows):
        return max(merged, batch, key=len)
    merged_from_batch = _align_by_depth(batch.select(batch_rows), merged.select(merged_rows))
    is_new = ~np.isin(batch.view, merged.view)
    added = transform_model(batch.select(is_new), merged_from_batch)
    columns = {
        name: np.concatenate([column, getattr(added, name)])
        for name, column in merged.fields().items()
        if isinstance(column, np.ndarray)
    }
    return merged.replace(**columns, cameras=merged.cameras.concatenate([merged.cameras, added.cameras]))


def _align_by_depth(source: LocalModel, target: LocalModel) -> Array:
    """The similarity `target_from_source` between two models of the same views, with its scale from their depths."""
    scale = estimate_depth_scale(source.depth, target.depth)
    linear = scale * mean_rotation(source.cam_from_local, target.cam_from_local)
    return similarity_between(linear, centres_of(source.cam_from_local), centres_of(target.cam_from_local))
