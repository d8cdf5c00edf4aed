"""An output folder says no more about its owner than they would expect."""

import base64
import io
import json
import logging
import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import report

from recon import pipelines
from recon.geometry.poses import centres_of
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.refine.schur import Schur


def page_data(out):
    return re.search(r'<script id="data".*?>(.*?)</script>', (out / "report.html").read_text("utf-8"))[1]


@pytest.fixture
def located(scene):
    """The scene with GPS positions near 48.123 N, 11.567 E, as if it were ten times as large."""
    centres = 10 * centres_of(read_model(scene / "truth").poses.cam_from_world)
    for path, (east, north, up) in zip(sorted((scene / "images").iterdir()), centres, strict=True):
        exif = Image.Exif()
        latitude, longitude = (48.0, 7.0, 24.0 + north / 30.9), (11.0, 34.0, 3.0 + east / 20.7)
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: latitude, 3: "E", 4: longitude, 6: 500.0 + up}
        Image.open(path).save(path, quality=95, exif=exif)
    return scene


def test_no_result_names_the_owners_folders(scene, tmp_path, monkeypatch):
    run = Schur.run

    def run_and_tell(step, before, context):
        logging.getLogger("recon.test").debug("read %s and /opt/owner/weights.bin", context.input / "images")
        return run(step, before, context).noting(f"See {context.out / 'sparse'} and/or 'a/b/c.jpg'.")

    monkeypatch.setattr(Schur, "run", run_and_tell)
    options = {"source.auto.masks": scene / "masks", "source.auto.known": scene / "truth"}
    pipelines.run("gluemap-fast", scene, options=options, depth=scene / "depth", export=["nerfstudio"])
    out = scene / "recon"
    for file in (path for path in out.rglob("*") if path.is_file() and ".recon" not in path.parent.parts):
        for word in ("Jane Owner", tmp_path.name, "/opt/owner"):
            assert word.encode() not in file.read_bytes() and word.encode("utf-32-le") not in file.read_bytes(), file
    assert "See recon/sparse and/or 'a/b/c.jpg'." in report(out)["notes"]
    assert "read scene/images and weights.bin" in (out / "recon.log").read_text()
    assert report(out)["run"]["input"] == "scene"


def test_the_page_does_not_say_where_the_photos_were_taken(located):
    pipelines.run("gluemap-fast", located)
    origin = report(located / "recon")["models"][0]["origin"]
    assert abs(origin["latitude"] - 48.123) < 0.002
    assert not re.search(r"latitude|48\.12\d{4}|11\.56\d{4}", page_data(located / "recon"))


def test_without_gps_no_position_is_stored(located):
    (located / "images/000005.jpg").rename(located / "images/000005 copy.jpg")  # so that text/ has copies
    options = {"refine.level.gps": False}
    pipelines.run("gluemap-fast", located, options=options, export=["colmap-text"])
    out = located / "recon"
    tags = Image.open(located / "images/000000.jpg").getexif().get_ifd(ExifTags.IFD.GPSInfo)
    latitude = np.float64(sum(float(part) / 60**place for place, part in enumerate(tags[2])))
    assert "latitude" not in (out / "report.json").read_text()
    assert not [
        file for file in (out / ".recon").rglob("*") if file.is_file() and latitude.tobytes() in file.read_bytes()
    ]
    assert np.isnan(pipelines.load(out).views.gps).all()
    assert [Image.open(path).getexif() for path in (out / "text/images").iterdir()] == [{}] * 6


def test_thumbnails_leave_out_what_is_masked(small):
    photos = json.loads(page_data(small / "recon"))["drawings"][0]["photos"]
    plain, masked = (np.asarray(Image.open(io.BytesIO(base64.b64decode(photos[key]))).convert("L")) for key in "01")
    assert masked[:64, :96].max() <= 2 and masked[80:].mean() > 50 and plain[:64, :96].mean() > 50
