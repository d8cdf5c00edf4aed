"""Writing images as trainers expect them: upright, undistorted to centred pinhole cameras, under flat ASCII names."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from recon.core import Array, Cameras, Context, View
from recon.geometry.orientation import orient_image
from recon.plugins.common.images.reading import encode_jpeg, read_colour, read_mask
from recon.plugins.common.images.undistortion import centred_pinholes, warp_map
from recon.plugins.common.results.models import Model
from recon.plugins.export.names import make_safe_stems

_MIN_TRACK_LENGTH = 2  # a point needs this many observations inside the undistorted images
_MASK_ON = 255  # the value of a usable pixel in a mask image


@dataclass(frozen=True)
class Layout:
    """Where a downstream tool looks for images and masks."""

    factors: tuple[int, ...] = (1,)
    """The factors to downscale by. Images go to images/ for 1, to images_4/ for 4, and so on."""
    mask_path: str = "masks{suffix}/{stem}.png"
    """The template of a mask's path. `suffix` is that of its image's folder, such as `_4`."""
    alpha: bool = False
    """Whether masked images are written as PNGs that also have the mask as their alpha channel."""


def write_undistorted(model: Model, context: Context, folder: Path, layout: Layout) -> tuple[Model, Array]:
    """Write a model's undistorted images to `folder`, each with a mask if any view has one.

    Returns the model of the written images, and the (points, 3) uint8 colours of the points that remain in it.
    """
    views = model.views
    upright = model.reorient(views.upright).bundle
    pinholes = centred_pinholes(upright.cameras)
    tracks = upright.tracks
    observing_camera = upright.camera[tracks.view]
    rays = upright.cameras.rays(observing_camera, tracks.pixels)
    pixels = pinholes.project(observing_camera, rays)
    is_inside = pinholes.contains(observing_camera, pixels)
    colours = model.sample_colours(context)[tracks.total(is_inside) >= _MIN_TRACK_LENGTH]
    tracks = tracks.replace(pixels=pixels).observed(is_inside, _MIN_TRACK_LENGTH)

    masked = bool((views.mask != "").any())
    extension = ".png" if masked and layout.alpha else ".jpg"
    names = [stem + extension for stem in make_safe_stems(views.name.tolist())]
    tasks = (
        (views[row], upright.cameras.select([camera]), folder, names[row], masked, layout)
        for row, camera in enumerate(upright.camera)
    )
    context.map("undistorting", _write_view, tasks, count=len(views))
    return Model(views.replace(name=np.array(names)), upright.replace(cameras=pinholes, tracks=tracks)), colours


def _write_view(
    context: Context, view: View, camera: Cameras, folder: Path, name: str, masked: bool, layout: Layout
) -> None:
    source_pixels = warp_map(camera, centred_pinholes(camera))

    def undistort(image: Array, interpolation: int) -> Array:
        upright = orient_image(image, view.upright)
        return cv2.remap(upright, source_pixels, None, interpolation, None, cv2.BORDER_REPLICATE)

    image = undistort(read_colour(view), cv2.INTER_CUBIC)
    mask = undistort(_read_mask_image(view), cv2.INTER_NEAREST) if masked else None
    for factor in layout.factors:
        for path, content in _encode_files(image, mask, name, factor, layout).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)


def _read_mask_image(view: View) -> Array:
    is_usable = read_mask(view)
    if is_usable is None:
        is_usable = np.ones(view.size[::-1], bool)
    return is_usable.astype(np.uint8) * _MASK_ON


def _encode_files(image: Array, mask: Array | None, name: str, factor: int, layout: Layout) -> dict[str, bytes]:
    """The files of an RGB image and its mask at one downscaling factor, by their paths."""
    suffix = f"_{factor}" if factor > 1 else ""
    image_path = f"images{suffix}/{name}"
    image = _downscale(image, factor)
    if mask is None:
        return {image_path: encode_jpeg(image)}

    is_wholly_usable = _downscale(mask, factor) == _MASK_ON
    mask = is_wholly_usable.astype(np.uint8) * _MASK_ON
    mask_path = layout.mask_path.format(suffix=suffix, stem=PurePosixPath(name).stem)
    if layout.alpha:
        bgra = np.dstack([image[..., ::-1], mask])
        return {image_path: _encode_png(bgra), mask_path: _encode_png(mask)}
    return {image_path: encode_jpeg(image), mask_path: _encode_png(mask)}


def _downscale(image: Array, factor: int) -> Array:
    """Average each whole block of pixels, so that the intrinsics are divided by exactly `factor`."""
    height = max(image.shape[0] // factor, 1)
    width = max(image.shape[1] // factor, 1)
    whole_blocks = image[: height * factor, : width * factor]
    return cv2.resize(whole_blocks, (width, height), interpolation=cv2.INTER_AREA)


def _encode_png(grey_or_bgra: Array) -> bytes:
    _, encoded = cv2.imencode(".png", grey_or_bgra)
    return encoded.tobytes()
