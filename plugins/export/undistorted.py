"""A model as trainers want it: upright images through centred pinholes, under flat ASCII names."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from recon.core import Array, Cameras, Context, View
from recon.geometry.orientation import orient_image
from recon.plugins.common.images.reading import encode_jpeg, read_colour, read_mask
from recon.plugins.common.images.undistortion import centred_pinholes, warp_map
from recon.plugins.common.results.models import Model
from recon.plugins.export.names import safe_stems


@dataclass(frozen=True)
class Layout:
    """Where a consumer looks for images and masks. Those for a factor of 4 are in images_4/, and so on."""

    factors: tuple[int, ...] = (1,)
    """What the images are shrunk by, with 1 for the full size."""
    mask_path: str = "masks{suffix}/{stem}.png"
    """A mask's place. `suffix` is that of its image's folder."""
    alpha: bool = False
    """Whether masked images are PNGs that also have the mask as their alpha."""


def write_undistorted(model: Model, context: Context, folder: Path, layout: Layout) -> tuple[Model, Array]:
    """Write the images and, if any view has a mask, one for each. Gives their model, and its points' colours."""
    views, upright = model.views, model.turned(model.views.upright).bundle
    pinholes, tracks, camera = centred_pinholes(upright.cameras), upright.tracks, upright.camera[upright.tracks.view]
    pixels = pinholes.project(camera, upright.cameras.rays(camera, tracks.pixels))
    inside = pinholes.contains(camera, pixels)
    colours = model.colours(context)[tracks.total(inside) >= 2]
    masked = bool((views.mask != "").any())
    extension = ".png" if masked and layout.alpha else ".jpg"
    names = [stem + extension for stem in safe_stems(views.name.tolist())]
    tasks = (
        (views[i], upright.cameras.select([row]), folder, names[i], masked, layout)
        for i, row in enumerate(upright.camera)
    )
    context.map("undistorting", _write_view, tasks)
    bundle = upright.replace(cameras=pinholes, tracks=tracks.replace(pixels=pixels).observed(inside))
    return Model(views.replace(name=np.array(names)), bundle), colours


def _write_view(
    context: Context, view: View, camera: Cameras, folder: Path, name: str, masked: bool, layout: Layout
) -> None:
    source = warp_map(camera, centred_pinholes(camera))

    def undistort(image: Array, interpolation: int) -> Array:
        return cv2.remap(orient_image(image, view.upright), source, None, interpolation, None, cv2.BORDER_REPLICATE)

    image, mask, files = undistort(read_colour(view), cv2.INTER_CUBIC), None, {}
    if masked:
        usable = read_mask(view)
        usable = np.ones(view.size[::-1], bool) if usable is None else usable
        mask = undistort(usable.astype(np.uint8) * 255, cv2.INTER_NEAREST)
    for factor in layout.factors:
        suffix, small = f"_{factor}" if factor > 1 else "", _shrink(image, factor)
        if mask is not None:
            small_mask = np.where(_shrink(mask, factor) == 255, 255, 0).astype(np.uint8)
            files[layout.mask_path.format(suffix=suffix, stem=PurePosixPath(name).stem)] = _encode_png(small_mask)
        if mask is not None and layout.alpha:
            files[f"images{suffix}/{name}"] = _encode_png(np.dstack([small[..., ::-1], small_mask]))
        else:
            files[f"images{suffix}/{name}"] = encode_jpeg(small)
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def _shrink(image: Array, factor: int) -> Array:
    """The mean of each whole block of pixels, so that the intrinsics are divided by exactly `factor`."""
    height, width = (max(side // factor, 1) for side in image.shape[:2])
    return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def _encode_png(grey_or_bgra: Array) -> bytes:
    return cv2.imencode(".png", grey_or_bgra)[1].tobytes()
