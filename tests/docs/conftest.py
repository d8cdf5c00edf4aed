import pytest
from support import render


@pytest.fixture(scope="session")
def small_scene(tmp_path_factory):
    """A rendered scene of six views. Tests must not change it."""
    return render(tmp_path_factory.mktemp("small"), views=6, width=320, overlap=0.9)
