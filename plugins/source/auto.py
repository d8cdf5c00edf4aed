"""The default source, which reads either photos or a video."""

from dataclasses import dataclass

from recon.core import Context, Scene
from recon.plugins.source.folder import Folder
from recon.plugins.source.listing import Listing
from recon.plugins.source.supported import IMAGE_SUFFIXES
from recon.plugins.source.video import Video


# It inherits from the two sources, and does not delegate to them, so that their options are its own.
@dataclass(frozen=True)
class Auto(Video, Folder):
    """Reads a video file, a folder of images, or a folder that contains `images/` or one video."""

    def read_views(self, context: Context, listing: Listing) -> Scene:
        """Read the photos if there are at least two, and otherwise the video."""
        is_one_photo = not context.input.is_dir() and context.input.suffix.lower() in IMAGE_SUFFIXES
        if listing.videos and len(listing.images) < 2 and not is_one_photo:
            return Video.read_views(self, context, listing)
        scene = Folder.read_views(self, context, listing)
        if listing.videos:
            return scene.noting(f"The images were used, and not {listing.videos[0].name}. Name a video to use it.")
        return scene
