"""Whatever the user named."""

from dataclasses import dataclass

from recon.core import Context, Scene
from recon.plugins.source.folder import Folder
from recon.plugins.source.listing import IMAGE_SUFFIXES, find_images, find_videos, image_root
from recon.plugins.source.video import Video


@dataclass(frozen=True)
class Auto(Video, Folder):
    """A video file, a folder of images, or a folder that holds `images/` or one video."""

    def run(self, scene: Scene, context: Context) -> Scene:
        path = context.input
        if not path.is_dir():
            return (Folder if path.suffix.lower() in IMAGE_SUFFIXES else Video).run(self, scene, context)
        videos = find_videos(path, context.out)
        if videos and len(find_images(image_root(path), context.out)) < 2:
            return Video.run(self, scene, context)
        scene = Folder.run(self, scene, context)
        return (
            scene.noting(f"The images were used, and not {videos[0].name}. Name a video to use it.")
            if videos
            else scene
        )
