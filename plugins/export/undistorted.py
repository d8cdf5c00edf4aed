"""A model as trainers want it: upright images through centred pinholes, under flat ASCII names."""

from pathlib import Path

import cv2
import numpy as np

from recon.core import Array, Cameras, Context, View
from recon.geometry.orientation import turn_image
from recon.plugins.common.images import encode_jpeg, read_colour, read_mask, resize
from recon.plugins.common.pinholes import centred_pinholes, warp_map
from recon.plugins.common.results import Model
from recon.plugins.export.names import safe_stems


def write_undistorted(model: Model, context: Context, folder: Path, shrink: int = 0) -> tuple[Model, Array]:
    """Write images/, masks/ if any view has one, and smaller copies in images_<shrink>/.

    Gives the model of those images, and its points' colours.
    """
    views, upright = model.views, model.turned(model.views.upright).bundle
    pinholes, tracks, camera = centred_pinholes(upright.cameras), upright.tracks, upright.camera[upright.tracks.view]
    pixels = pinholes.project(camera, upright.cameras.rays(camera, tracks.pixels))
    inside = pinholes.contains(camera, pixels)
    colours = model.colours(context)[tracks.total(inside) >= 2]
    names, masked = [f"{stem}.jpg" for stem in safe_stems(views.name.tolist())], bool((views.mask != "").any())
    tasks = (
        (views[i], int(views.upright[i]), upright.cameras.select([row]), folder, names[i], masked, shrink)
        for i, row in enumerate(upright.camera)
    )
    context.map("undistorting", _write_view, tasks)
    bundle = upright.replace(cameras=pinholes, tracks=tracks.replace(pixels=pixels).observed(inside))
    return Model(views.replace(name=np.array(names)), bundle), colours


def _write_view(
    context: Context, view: View, upright: int, camera: Cameras, folder: Path, name: str, masked: bool, shrink: int
) -> None:
    source = warp_map(camera, centred_pinholes(camera))
    image = cv2.remap(turn_image(read_colour(view), upright), source, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    files = {f"images/{name}": encode_jpeg(image)}
    if shrink:
        files[f"images_{shrink}/{name}"] = encode_jpeg(resize(image, (len(image[0]) // shrink, len(image) // shrink)))
    if masked:
        mask = read_mask(view)
        mask = turn_image(np.ones(view.size[::-1], bool) if mask is None else mask, upright).astype(np.uint8) * 255
        mask = cv2.remap(mask, source, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
        files[f"masks/{name.removesuffix('.jpg')}.png"] = cv2.imencode(".png", mask)[1].tobytes()
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
