"""The base of stages that run a network: loading it once a process, on the best device."""

import argparse
import contextlib
import pickle
import sys
import threading
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from recon.core import Array, InputError, Stage
from recon.core.errors import unknown
from recon.plugins.common.networks import store
from recon.plugins.common.networks.catalogue import MODELS

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True)
class Learned(Stage):
    """A stage that runs one of the catalogue's models."""

    learned = True
    family: ClassVar[str]
    """The stage that the catalogue lists its models under."""

    model: str = ""
    """One of its models in `recon models list`. By default, the first that is installed."""
    device: str = ""
    """A torch device, such as cuda:1 or mps. By default CUDA if there is one, and else the CPU."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", self._chosen())  # so that caches and reports name it

    def missing(self) -> str | None:
        return store.missing(self._chosen())

    def fingerprint(self) -> object:
        """The weights' sizes and times. Gigabytes are too many to hash at each run, and any write moves the ctime."""
        files = (store.folder_of(self.model) / name for name in MODELS[self.model].files)
        return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in (f.stat() for f in files if f.exists())]

    @abstractmethod
    def build(self, folder: Path) -> Any:
        """The torch module, with no weights yet. `folder` has the model's files."""

    def renamed(self, weights: dict[str, Any]) -> dict[str, Any] | None:
        """A checkpoint's content as the module's state, or None if `build` has loaded it."""
        return weights

    def load(self) -> Any:
        """The module with its weights, on its device."""
        import torch

        if advice := self.missing():
            raise InputError(f"The model {self.model} is not installed. {advice}")
        folder = store.folder_of(self.model)
        if str(folder / "code") not in sys.path:
            sys.path.insert(0, str(folder / "code"))
        with contextlib.redirect_stdout(sys.stderr):
            network, path = self.build(folder), folder / MODELS[self.model].files[0]
        if (weights := self.renamed(read_weights(path))) is not None:
            fill(network, weights, path)
        try:
            return network.eval().to(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot put {self.model} on the device {self.device}: {error}".splitlines()[0]) from None

    @contextlib.contextmanager
    def running(self, half: bool = True) -> Iterator[Any]:
        """The network, seeded and for this thread alone. With `half`, a GPU uses the 16-bit type that it is best at."""
        import torch

        with _ONE_AT_A_TIME:
            network = _loaded(self, str(store.folder_of(self.model)), repr(self.fingerprint()))
            on_gpu = device_of(network).type == "cuda"
            precision = torch.bfloat16 if on_gpu and torch.cuda.is_bf16_supported(False) else torch.float16
            with torch.no_grad(), torch.autocast("cuda", precision, half and on_gpu), torch.random.fork_rng([]):
                torch.manual_seed(0)
                yield network

    def _chosen(self) -> str:
        names = [name for name, model in MODELS.items() if model.stage == self.family]
        if self.model and self.model not in names:
            raise unknown(f"{self.family} model", self.model, names)
        return self.model or next((name for name in names if store.folder_of(name).is_dir()), names[0])


@lru_cache(6)
def _loaded(stage: Learned, folder: str, weights: str) -> Any:
    return stage.load()


def read_weights(path: Path) -> dict[str, Any]:
    """A checkpoint, read without running code from it."""
    import safetensors.torch
    import torch

    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # some hold their training options
            return torch.load(path, "cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, safetensors.SafetensorError):
        raise InputError(f"Cannot read the weights {path}: the file is missing, damaged, or holds code.") from None


def fill(network: Any, weights: dict[str, Any], path: Path) -> None:
    """Load all of a module's parameters. A tensor that has several names needs only one of them."""
    state = network.state_dict()
    given = {
        value.data_ptr() for key, value in state.items() if getattr(weights.get(key), "shape", None) == value.shape
    }
    if absent := [key for key, value in network.named_parameters() if value.data_ptr() not in given]:
        raise InputError(f"The weights {path} do not fit the network, starting with {absent[0]}.")
    network.load_state_dict(weights, strict=False)


def device_of(network: Any) -> Any:
    """Where a module's parameters are."""
    return next(network.parameters()).device


def tensor_for(network: Any, values: Any) -> Any:
    """An array as single-precision numbers beside a module."""
    import torch

    return torch.tensor(np.ascontiguousarray(values), device=device_of(network)).float()


def batch_for(network: Any, images: Array, normal: Any = ((0, 0, 0), (1, 1, 1))) -> Any:
    """8-bit RGB images as (n, 3, height, width) from 0 to 1, less a mean and over a deviation."""
    mean, deviation = tensor_for(network, normal)
    return ((tensor_for(network, images) / 255 - mean) / deviation).permute(0, 3, 1, 2).contiguous()


def array_of(tensor: Any) -> Array:
    """A tensor from any device, in single precision."""
    return tensor.detach().float().cpu().numpy()
