"""recon's own folder of models: `RECON_HOME`, or else the user's cache. The user's packages are left alone."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from recon.core import InputError
from recon.core.errors import unknown
from recon.plugins.common.networks.catalogue import MODELS, Code, Model
from recon.plugins.common.networks.installed import needs_learned


def find(name: str) -> Model:
    """A model of the catalogue."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def folder_of(name: str) -> Path:
    """Where a model's files are, with its code in code/. It exists only once all of them are there."""
    import platformdirs

    return Path(os.environ.get("RECON_HOME") or platformdirs.user_cache_dir("recon")).absolute() / "models" / name


def missing(name: str) -> str | None:
    """What to run before a model can be used, if anything."""
    absent = " ".join(module for module in find(name).imports if not importlib.util.find_spec(module))
    commands = [f"pip install {absent}"] * bool(absent) + [f"recon models install {name}"] * (
        not folder_of(name).is_dir()
    )
    return ". ".join(filter(None, [needs_learned(), *(f"Run: {command}" for command in commands)])) or None


def install(name: str) -> Path:
    """Download a model's code and weights, unless they are there."""
    model, folder = find(name), folder_of(name)
    if advice := needs_learned("huggingface_hub"):
        raise InputError(f"Models need recon's extra `learned`. {advice}")
    if folder.is_dir():
        return folder
    import huggingface_hub

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            new = Path(work) / name
            (new / "code").mkdir(parents=True)
            for file in model.files:
                if "://" in model.source:
                    _download(f"{model.source}/{file}", new / file)
                else:
                    huggingface_hub.hf_hub_download(model.source, file, revision=model.revision, local_dir=new)
            for code in model.code:
                _install_code(code, Path(work), new / "code")
            if model.packages:
                pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
                subprocess.run([*pip, "--target", new / "code", *model.packages], check=True)
            new.rename(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        gate = f" Ask for access at https://huggingface.co/{model.source}, then run `hf auth login`."
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"Cannot install {name}: {cause}.{gate if 'gated' in model.licence else ''}") from None
    return folder


def _download(url: str, path: Path) -> None:
    import urllib.request

    with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
        shutil.copyfileobj(response, file)


def _install_code(code: Code, work: Path, target: Path) -> None:
    _download(code.url, work / "code.tar.gz")
    shutil.unpack_archive(work / "code.tar.gz", work / code.commit, filter="data")
    (root,) = (work / code.commit).iterdir()
    shutil.copytree(root / code.folder, target / (code.place or Path(code.folder).name))
