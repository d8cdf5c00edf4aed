"""Checking a pretrained model on a rendered scene, and adapting one to a kind of scene."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

from recon.core import DepthEstimator, InputError, NothingReconstructed, Scene
from recon.core.errors import unknown
from recon.core.files import write_atomically
from recon.pipelines.catalogue import installed
from recon.pipelines.evaluation import evaluate
from recon.pipelines.progress import Progress
from recon.pipelines.runner import prepare, run
from recon.pipelines.testing.scenes import after, running_on
from recon.plugins.common.networks import store
from recon.plugins.common.networks.catalogue import MODELS

_PIPELINE = "gluemap-fast"
_RENDERED_VIEWS = 10
_RETRIEVED_NEIGHBOURS = 4  # fewer than the views, so that a retriever has to choose
_MIN_AUC_AT_20_DEG = 80  # a model that is run with a wrong convention scores near 0

# For each kind of stage, the changes to the pipeline that make the result depend on that stage.
_ISOLATING_CHANGES: dict[str, dict[str, str]] = {
    "backbone": {"cluster": "single", "tracks": "", "refine": ""},
    "judge": {"cluster": "stars"},
    "tracks": {"refine": "schur"},
}


@runtime_checkable
class Adaptable(Protocol):
    """A stage whose model can be fine-tuned on depth maps. It loads the result through its option `lora`."""

    def adapt(
        self,
        scene: Scene,
        teacher: DepthEstimator,
        lidar: DepthEstimator | None,
        steps: int,
        on_step: Callable[[float], None],
    ) -> bytes:
        """Train on the scene's views, call `on_step` with each step's loss, and return a .safetensors file's bytes."""


def check(name: str, progress: Progress | None = None) -> dict[str, Any]:
    """Reconstruct a rendered scene with the catalogue's model `name`, and score the result against the truth.

    Returns the figures of `evaluate`, and under `sound` whether they show that the model works.
    """
    kind, stage = _stage_of(name)
    use = {"source": "rendered", "export": "colmap", "backbone": "geometric", kind: stage}
    use |= _ISOLATING_CHANGES.get(kind, {})
    options: dict[str, Any] = {"source.rendered.views": _RENDERED_VIEWS, f"{kind}.{stage}.model": name}
    if kind == "retrieve":
        options[f"{kind}.{stage}.neighbours"] = _RETRIEVED_NEIGHBOURS
    if kind == "matcher":  # a matcher's model is named MATCHER-FEATURES, after the features that it was trained on
        use["features"] = name.removeprefix(f"{stage}-")

    with tempfile.TemporaryDirectory() as folder:
        try:
            run(_PIPELINE, folder, folder, use=use, options=options, progress=progress)
        except NothingReconstructed:
            return {"images": _RENDERED_VIEWS, "registered": 0, "sound": False}
        figures = evaluate(folder, Path(folder) / "truth")
    return figures | {"sound": (figures["auc@20"] or 0) >= _MIN_AUC_AT_20_DEG}


def adapt(
    scene: Path, teacher: Path, out: Path, lidar: Path | None, model: str, steps: int, progress: Progress
) -> list[float]:
    """Fine-tune a model on the images or video at `scene`, write the adaptation to `out`, and return each step's loss.

    `teacher` and `lidar` are folders of dense and of sparse depth maps, as for `--depth`. `model` is a name in the
    catalogue, or empty for the first adaptable one that is installed. Each of the `steps` trains on one image.
    """
    stage = installed().build(*find_adaptable_stage(model), {"model": model})
    teacher_depth = _depth_reader(teacher)
    lidar_depth = _depth_reader(lidar) if lidar else None
    if out.suffix != ".safetensors" or out.exists():
        raise InputError(f"{out} must be a new file whose name ends in .safetensors.")
    if advice := stage.missing():
        raise InputError(f"The model to adapt is not installed. {advice}")

    losses: list[float] = []

    def on_step(loss: float) -> None:
        losses.append(loss)
        progress.advance("training", len(losses), steps)

    with running_on(scene) as context:
        listed = after(context, "source.auto")
        weights = cast(Adaptable, stage).adapt(listed, teacher_depth, lidar_depth, steps, on_step)
    write_atomically(out, weights)
    return losses


def find_adaptable_stage(model: str) -> tuple[str, str]:
    """Return the kind and name of the stage that can adapt `model`, or the first such stage if that is empty."""
    adaptable = [name for name in MODELS if issubclass(installed().find(*_stage_of(name)), Adaptable)]
    if model and model not in adaptable:
        raise unknown("adaptable model", model, adaptable)
    return _stage_of(model or adaptable[0])


def _stage_of(model: str) -> tuple[str, str]:
    entry = store.find(model)
    return entry.kind, entry.stage_name


def _depth_reader(folder: Path) -> DepthEstimator:
    """The depth tool that `--depth folder` selects."""
    tools = prepare(_PIPELINE, depth=folder).tools
    return next(tool for _, tool in tools if isinstance(tool, DepthEstimator))
