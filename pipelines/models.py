"""Checking and adapting the pretrained models."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import InputError, NothingReconstructed
from recon.core.files import write_atomically
from recon.pipelines.evaluation import evaluate
from recon.pipelines.progress import Progress
from recon.pipelines.runner import run
from recon.pipelines.testing.scenes import after, running_on
from recon.plugins.backbone.da3 import Da3
from recon.plugins.common.networks import store
from recon.plugins.depth.files import Files

_VIEWS = 10
_LEAST_AUC = 80  # at 20 degrees: a mistake of convention scores near 0
# For each kind, the changes to gluemap-fast that leave the result up to that stage.
_TRIALS: dict[str, dict[str, str]] = {
    "backbone": {"cluster": "single", "tracks": "", "refine": ""},
    "judge": {"cluster": "stars"},
    "tracks": {"refine": "schur"},
}


def check(name: str, progress: Progress | None = None) -> dict[str, Any]:
    """The figures of `evaluate` for a model at work on a rendered scene, and whether they are `sound`."""
    kind, stage = store.find(name).stage.split(".")
    use = {"source": "rendered", "export": "colmap", "backbone": "geometric", kind: stage} | _TRIALS.get(kind, {})
    options: dict[str, Any] = {"source.rendered.views": _VIEWS, f"{kind}.{stage}.model": name}
    options |= {f"{kind}.{stage}.neighbours": 4} if kind == "retrieve" else {}
    use |= {"features": name.removeprefix("lightglue-")} if kind == "matcher" else {}
    with tempfile.TemporaryDirectory() as work:
        try:
            run("gluemap-fast", work, work, use=use, options=options, progress=progress)
        except NothingReconstructed:
            return {"images": _VIEWS, "registered": 0, "sound": False}
        figures = evaluate(work, Path(work) / "truth")
    return figures | {"sound": (figures["auc@20"] or 0) >= _LEAST_AUC}


def adapt(
    scene: Path, teacher: Path, out: Path, lidar: Path | None, model: str, steps: int, progress: Progress
) -> list[float]:
    """Train DA3's LoRA on a scene's images and folders of depth maps, and write it to `out`. Gives each step's loss."""
    backbone, depths = Da3(model), (Files(teacher), Files(lidar) if lidar else None)
    if out.suffix != ".safetensors" or out.exists():
        raise InputError(f"{out} must be a new file whose name ends in .safetensors.")
    network = backbone.load()
    import safetensors.torch
    import torch

    from recon.plugins.backbone.da3.distillation import Example, train
    from recon.plugins.backbone.da3.lora import attach

    with running_on(scene) as context:
        listed, rng, losses = after(context, "source.auto"), np.random.default_rng(0), list[float]()

        def examples() -> Iterator[Example]:
            while True:
                before = len(losses)
                for row in rng.permutation(len(listed.views)):
                    view, camera = listed.views[row], listed.cameras.select([listed.views.camera[row]])
                    taught, measured = (each.measured(view) if each else None for each in depths)
                    if taught and taught.depth.any():
                        yield Example(view, camera, taught, measured)
                if len(losses) == before:
                    raise InputError(f"{teacher} has no depth map named after an image of {scene}.")

        torch.manual_seed(0)
        parameters = attach(network)
        for loss in train(network, list(parameters.values()), itertools.islice(examples(), steps), backbone.side):
            losses.append(loss)
            progress.advance("training", len(losses), steps)
    write_atomically(out, safetensors.torch.save({key: value.detach().cpu() for key, value in parameters.items()}))
    return losses
