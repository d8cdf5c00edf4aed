"""The base class of the sources that read the user's files."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from recon.core import Context, Scene, Source
from recon.core.inventory import Inventory
from recon.plugins.common.formats.colmap_reading import model_files, model_folder
from recon.plugins.source.cameras import CameraOptions
from recon.plugins.source.depth_check import check_depth_against_matches
from recon.plugins.source.depth_maps import account_for_depth_maps, depth_folder
from recon.plugins.source.listing import Listing, inventory_names, list_input
from recon.plugins.source.masks import attach_masks


@dataclass(frozen=True)
class FileSource(CameraOptions, Source):
    """A source that reads the user's files, which may come with masks and depth maps."""

    masks: Path | None = None
    """A folder with a mask for each image, or one mask for all images. Pixels where the mask is zero are ignored. By
    default, the scene's `masks/` is used if there is one."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = self.read_input(context)
        return check_depth_against_matches(scene, context)

    def read_input(self, context: Context) -> Scene:
        """Return the input's views and cameras, with their masks and an inventory of every file."""
        listing = list_input(context, {"mask": self.masks, "depth": depth_folder(context)})
        scene = self.read_views(context, listing)

        inputs = listing.inventory().updated(scene.inputs)
        if self.known:
            cameras_file, images_file, _ = model_files(self.known)
            inputs = inputs.updated(model_inventory(context, self.known, [cameras_file, images_file]))
        scene = scene.replace(inputs=inputs)

        scene = attach_masks(scene, context, listing, self.masks)
        return account_for_depth_maps(scene, context)

    @abstractmethod
    def read_views(self, context: Context, listing: Listing) -> Scene:
        """Return the views and cameras of the listed files, with inventory rows for the files that were used."""


def model_inventory(context: Context, model: Path, files: list[Path]) -> Inventory:
    """Return inventory rows for those `files` of the COLMAP model at `model` that exist."""
    existing = [file for file in files if file.is_file()]
    names = inventory_names(context, model_folder(model), existing)
    return Inventory.of(names, "model")
