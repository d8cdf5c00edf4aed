"""The base class of stages that run a network, which loads it once per process, and conversions to and from tensors."""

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
from typing import Any, ClassVar, NamedTuple

import numpy as np

from recon.core import Array, InputError, Stage
from recon.core.errors import unknown
from recon.plugins.common.networks import store
from recon.plugins.common.networks.catalogue import MODELS


class Normalization(NamedTuple):
    """What a network subtracts from red, green and blue values between 0 and 1, and what it then divides them by."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


IMAGENET = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_UNNORMALIZED = Normalization(mean=(0, 0, 0), std=(1, 1, 1))
_MAX_LOADED_NETWORKS = 6
_NETWORK_LOCK = threading.RLock()  # one thread at a time runs a network


@dataclass(frozen=True)
class Learned(Stage):
    """A stage that runs one of the catalogue's models."""

    learned = True
    family: ClassVar[str]
    """The `Model.stage` under which the catalogue lists its models."""

    model: str = ""
    """One of this stage's models in `recon models list`. By default, the first that is installed."""
    device: str = ""
    """A torch device, such as cuda:1 or mps. By default CUDA if it is available, and otherwise the CPU."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", self._choose_model())  # so that caches and reports name it

    def missing(self) -> str | None:
        return store.missing(self._choose_model())

    def fingerprint(self) -> object:
        """The sizes and times of the model's files: hashing gigabytes is too slow, and any write changes the ctime."""
        paths = [store.folder_of(self.model) / name for name in MODELS[self.model].files]
        stats = [path.stat() for path in paths if path.exists()]
        return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]

    @abstractmethod
    def build(self, folder: Path) -> Any:
        """Construct the torch module, without its weights. `folder` holds the model's files."""

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> dict[str, Any] | None:
        """Convert a checkpoint's content to the module's state dict. Return None if `build` has loaded the weights."""
        return checkpoint

    def load(self) -> Any:
        """Build the module, load its weights, and move it to its device in evaluation mode."""
        import torch

        advice = self.missing()
        if advice:
            raise InputError(f"The model {self.model} is not installed. {advice}")
        folder = store.folder_of(self.model)
        code_folder = str(folder / "code")
        if code_folder not in sys.path:
            sys.path.insert(0, code_folder)
        with contextlib.redirect_stdout(sys.stderr):
            network = self.build(folder)

        path = folder / MODELS[self.model].files[0]
        weights = self.convert_checkpoint(read_weights(path))
        if weights is not None:
            _load_weights(network, weights, path)

        device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return network.eval().to(device)
        except (RuntimeError, AssertionError) as error:
            message = f"Cannot put {self.model} on the device {self.device}: {error}"
            raise InputError(message.splitlines()[0]) from None

    @contextlib.contextmanager
    def open_network(self, half: bool = True) -> Iterator[Any]:
        """Lend the loaded module to this thread alone, with a fixed seed and without gradients.

        With `half`, a GPU computes in bfloat16 if it supports that, and otherwise in float16.
        """
        import torch

        with _NETWORK_LOCK:
            network = _load_once(self, str(store.folder_of(self.model)), repr(self.fingerprint()))
            on_gpu = device_of(network).type == "cuda"
            precision = torch.bfloat16 if on_gpu and torch.cuda.is_bf16_supported(False) else torch.float16
            with torch.no_grad(), torch.autocast("cuda", precision, half and on_gpu), torch.random.fork_rng([]):
                torch.manual_seed(0)
                yield network

    def _choose_model(self) -> str:
        """The model that the user named, or else this stage's first installed one, or else its first."""
        names = [name for name, model in MODELS.items() if model.stage == self.family]
        if not self.model:
            installed = (name for name in names if store.folder_of(name).is_dir())
            return next(installed, names[0])
        if self.model not in names:
            raise unknown(f"{self.family} model", self.model, names)
        return self.model


@lru_cache(_MAX_LOADED_NETWORKS)
def _load_once(stage: Learned, folder: str, fingerprint: str) -> Any:
    """`folder` and `fingerprint` only key the cache, so that changed weights are loaded again."""
    return stage.load()


def read_weights(path: Path) -> dict[str, Any]:
    """Read a safetensors file or a torch checkpoint onto the CPU, without running any code from it."""
    import safetensors.torch
    import torch

    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # some hold their training options
            return torch.load(path, "cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, safetensors.SafetensorError):
        raise InputError(f"Cannot read the weights {path}: the file is missing, damaged, or holds code.") from None


def _load_weights(network: Any, weights: dict[str, Any], path: Path) -> None:
    """Load every parameter of a module, or fail. A tensor that has several names needs only one of them."""
    provided = {
        tensor.data_ptr()
        for name, tensor in network.state_dict().items()
        if getattr(weights.get(name), "shape", None) == tensor.shape
    }
    for name, parameter in network.named_parameters():
        if parameter.data_ptr() not in provided:
            raise InputError(f"The weights {path} do not fit the network, starting with {name}.")
    network.load_state_dict(weights, strict=False)


def device_of(network: Any) -> Any:
    """The torch device of a module's parameters."""
    return next(network.parameters()).device


def to_tensor(network: Any, values: Any) -> Any:
    """Convert an array to a float32 tensor on a module's device."""
    import torch

    return torch.tensor(np.ascontiguousarray(values), device=device_of(network)).float()


def to_batch(network: Any, images: Array, normalization: Normalization = _UNNORMALIZED) -> Any:
    """Convert (n, height, width, 3) uint8 RGB images to an (n, 3, height, width) tensor on a module's device.

    The values run from 0 to 1 before the normalization.
    """
    mean, std = to_tensor(network, normalization)
    batch = (to_tensor(network, images) / 255 - mean) / std
    return batch.permute(0, 3, 1, 2).contiguous()


def to_array(tensor: Any) -> Array:
    """Convert a tensor on any device to a float32 array."""
    return tensor.detach().float().cpu().numpy()
