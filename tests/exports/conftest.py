import shutil

import numpy as np
import pytest
from PIL import Image
from support import render

from recon import pipelines


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Six views with depth/ and truth/, a mask over the second's top left corner, and a finished run in recon/."""
    scene = render(tmp_path_factory.mktemp("small"), views=6, width=320)
    mask = np.full((240, 320), 255, np.uint8)
    mask[:80, :120] = 0
    (scene / "masks").mkdir()
    Image.fromarray(mask).save(scene / "masks/000001.png")
    pipelines.run("gluemap-fast", scene)
    return scene


@pytest.fixture
def scene(small, tmp_path):
    """A copy of it, in the folder of a user with a space in their name."""
    return shutil.copytree(small, tmp_path / "Jane Owner" / "scene")
