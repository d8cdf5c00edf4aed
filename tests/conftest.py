import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from support import render

from recon import pipelines

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_models(tmp_path_factory):
    """Whatever the user has installed, the tests start with no model."""
    os.environ["RECON_HOME"] = str(tmp_path_factory.mktemp("empty"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder of models for one test."""
    monkeypatch.setenv("RECON_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def room(tmp_path_factory):
    """A rendered scene of ten views, with images/, depth/ and truth/. Tests must not change it."""
    return render(tmp_path_factory.mktemp("room"), views=10, width=480)


@pytest.fixture(scope="session")
def finished(room, tmp_path_factory):
    """The output folder of gluemap-fast on the room. Tests must not change it."""
    out = tmp_path_factory.mktemp("finished")
    pipelines.run("gluemap-fast", room, out)
    return out


@pytest.fixture
def photos(room, tmp_path):
    """A copy of the room's images."""
    return shutil.copytree(room / "images", tmp_path / "photos")


@pytest.fixture(scope="session")
def scenes():
    if "RECON_SCENES" not in os.environ:
        pytest.skip("RECON_SCENES does not name the folder of real scenes")
    return Path(os.environ["RECON_SCENES"])
