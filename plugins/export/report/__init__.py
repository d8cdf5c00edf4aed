"""The report, for people and for programs."""

import base64
import json
import string
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from recon.core import Array, Context, Exporter, Scene, View
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.orientation import orient_image
from recon.geometry.poses import centres_of, invert, transform
from recon.plugins.common.images.reading import encode_jpeg, read_colour, read_mask, size_with_area
from recon.plugins.common.results.models import Model, split_into_models
from recon.plugins.export.report.facts import facts_for_page, facts_of

_MOST_POINTS = 40_000
_MOST_PHOTOS = 400
_PHOTO_PIXELS = 60_000, 12_000_000  # in each thumbnail, and in all of them


@dataclass(frozen=True)
class Report(Exporter):
    """report.html, which opens offline and shows the model in 3D, and report.json with the same facts."""

    needs = ("poses", "assessment")
    files = ("report.html", "report.json")

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        facts = facts_of(scene, context.out)
        (folder / "report.json").write_text(json.dumps(facts, indent=1))
        drawings = [_drawing(model, context, len(scene.views)) for model in split_into_models(scene)]
        here, plotly = Path(__file__).parent, distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        page = string.Template((here / "page.html").read_text("utf-8")).substitute(
            # With no "<" left, no file name can end the element or start another.
            data=json.dumps({"facts": facts_for_page(facts), "drawings": drawings}).replace("<", "\\u003c"),
            plotly=Path(str(plotly)).read_text("utf-8"),
            script=(here / "page.js").read_text("utf-8"),
        )
        (folder / "report.html").write_text(page, "utf-8")


def _drawing(model: Model, context: Context, total_views: int) -> dict[str, Any]:
    """A model as the page draws it: about its cameras' middle, as its own coordinates may be a place on the Earth."""
    bundle, views = model.about(centres_of(model.bundle.cam_from_world).mean(0)).bundle, model.views
    centres, xyz = centres_of(bundle.cam_from_world), bundle.tracks.xyz
    distance = norm(xyz[bundle.tracks.point] - centres[bundle.tracks.view])[bundle.tracks.offsets[:-1]]
    depth = float(np.median(distance)) if len(xyz) else float(norm(np.ptp(centres, axis=0)))
    shown = np.flatnonzero(distance < 4 * depth)
    shown = shown[spaced_indices(len(shown), _MOST_POINTS)]
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * views.size[:, None]
    rays = bundle.cameras.rays(bundle.camera[:, None], corners) * 0.07 * depth
    pictured = spaced_indices(len(views), max(1, _MOST_PHOTOS * len(views) // total_views))
    area = min(_PHOTO_PIXELS[0], _PHOTO_PIXELS[1] / min(total_views, _MOST_PHOTOS))
    photos = context.map("thumbnails", _thumbnail, ((views[i], int(views.upright[i]), area) for i in pictured))
    return {
        "points": _encoded(xyz[shown].T.astype("<f4")),
        "colours": _encoded(model.colours(context)[shown]),
        "centres": centres.round(5).tolist(),
        "corners": transform(invert(bundle.cam_from_world)[:, None], rays).round(5).tolist(),
        "photos": dict(zip(pictured.tolist(), photos, strict=True)),
    }


def _encoded(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _thumbnail(context: Context, view: View, upright: int, area: float) -> str:
    return context.remember(None, _encode_thumbnail, view, upright, area)


def _encode_thumbnail(context: Context, view: View, upright: int, area: float) -> str:
    size = size_with_area(view.size, area)
    image = read_colour(view, size)
    if (usable := read_mask(view, size)) is not None:  # less a pixel, in which the two sides are mixed
        image = image * cv2.erode(usable.astype(np.uint8), None)[..., None]
    return base64.b64encode(encode_jpeg(orient_image(image, upright), 70)).decode()
