"""Whatever the user named."""

from dataclasses import dataclass

from recon.core import Context, Scene
from recon.plugins.source.depth_check import check_against_matches
from recon.plugins.source.folder import Folder
from recon.plugins.source.listing import IMAGE_SUFFIXES
from recon.plugins.source.video import Video


@dataclass(frozen=True)
class Auto(Video, Folder):
    """A video file, a folder of images, or a folder that holds `images/` or one video."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return check_against_matches(self.read_views(context), context)

    def read_views(self, context: Context) -> Scene:
        """The photos if there are at least two, and otherwise the video's frames."""
        listing = self.list_files(context)
        one_photo = not context.input.is_dir() and context.input.suffix.lower() in IMAGE_SUFFIXES
        if listing.videos and len(listing.images) < 2 and not one_photo:
            return self.read_video(context, listing)
        scene = self.read_photos(context, listing)
        if listing.videos:
            return scene.noting(f"The images were used, and not {listing.videos[0].name}. Name a video to use it.")
        return scene
