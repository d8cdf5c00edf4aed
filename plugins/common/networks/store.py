"""Installing models in recon's own folder: `RECON_HOME`, or else the user's cache. The user's packages stay as is."""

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

_DOWNLOAD_TIMEOUT_S = 60


def find(name: str) -> Model:
    """Look a model up in the catalogue. An unknown name is the user's error."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def find_usable(kind: str) -> Model | None:
    """The catalogue's first model for a kind of stage that is installed with all that it needs, if there is one."""
    for name, model in MODELS.items():
        if model.kind == kind and folder_of(name).is_dir() and not missing(name):
            return model
    return None


def folder_of(name: str) -> Path:
    """The folder of a model's files, with its code in code/. It exists only once the installation is complete."""
    import platformdirs

    home = os.environ.get("RECON_HOME") or platformdirs.user_cache_dir("recon")
    return Path(home).absolute() / "models" / name


def missing(name: str) -> str | None:
    """The commands that the user must run before a model can be used, or None if it is ready."""
    absent_modules = [module for module in find(name).imports if not importlib.util.find_spec(module)]
    advice = []
    install_extra = needs_learned()
    if install_extra:
        advice.append(install_extra)
    if absent_modules:
        advice.append(f"Run: pip install {' '.join(absent_modules)}")
    if not folder_of(name).is_dir():
        advice.append(f"Run: recon models install {name}")
    return ". ".join(advice) or None


def install(name: str) -> Path:
    """Download a model's code and weights unless they are there, and return its folder. A failure leaves nothing."""
    model = find(name)
    folder = folder_of(name)
    advice = needs_learned("huggingface_hub")
    if advice:
        raise InputError(f"Models need recon's extra `learned`. {advice}")
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            staging = Path(work) / name
            (staging / "code").mkdir(parents=True)
            _download_files(model, staging)
            for code in model.code:
                _install_code(code, Path(work), staging / "code")
            if model.packages:
                _install_packages(model.packages, staging / "code")
            staging.rename(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        message = f"Cannot install {name}: {cause}."
        if "gated" in model.licence:
            message += f" Ask for access at https://huggingface.co/{model.source}, then run `hf auth login`."
        raise InputError(message) from None
    return folder


def _download_files(model: Model, target: Path) -> None:
    import huggingface_hub

    for file in model.files:
        if "://" in model.source:
            _download(f"{model.source}/{file}", target / file)
        else:
            huggingface_hub.hf_hub_download(model.source, file, revision=model.revision, local_dir=target)


def _download(url: str, path: Path) -> None:
    import urllib.request

    with urllib.request.urlopen(url, timeout=_DOWNLOAD_TIMEOUT_S) as response, path.open("wb") as file:
        shutil.copyfileobj(response, file)


def _install_code(code: Code, work: Path, target: Path) -> None:
    archive = work / "code.tar.gz"
    unpacked = work / code.commit
    _download(code.url, archive)
    shutil.unpack_archive(archive, unpacked, filter="data")
    (root,) = unpacked.iterdir()
    shutil.copytree(root / code.folder, target / (code.destination or Path(code.folder).name))


def _install_packages(packages: tuple[str, ...], target: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--target", target, *packages], check=True)
