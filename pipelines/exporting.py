"""Writing another format from a finished run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recon.core import Scene
from recon.pipelines.catalogue import installed
from recon.pipelines.context import Setup
from recon.pipelines.defaults import DEFAULT_STEPS, KEPT_BY_EXPORTS
from recon.pipelines.edits import MODEL_FOLDER, adopt_models, find_edited_models
from recon.pipelines.planning import Pipeline, Plan, Spec, build
from recon.pipelines.progress import Progress
from recon.pipelines.publishing import identify_model, lock_output, publish
from recon.pipelines.recording import RecordedTools, recorded_options
from recon.pipelines.stepping import run_checked
from recon.pipelines.stored import SCENE_FILE, load_run, require_finished
from recon.pipelines.workers import check_threads, open_context


def export(
    name: str,
    out: str | Path,
    *,
    options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Run the exporter called `name` on the finished run in `out`, or on its sparse/ if that has been edited.

    The tools and options are the run's, except for those in `options`. The keywords are as for `run`.
    """
    check_threads(threads)
    installed().find("export", name)  # refuse a wrong name before anything is read
    out = Path(out).absolute()
    require_finished(out)
    with lock_output(out) as output:
        stored = load_run(out)
        edited = find_edited_models(stored.scene, output)
        scene = adopt_models(stored.scene, edited) if edited else stored.scene
        planned, setup = _plan_export(name, scene, out, options or {})
        with open_context(setup, progress, threads) as context:
            stored.refuse_changed_photos(context)
            if edited:
                context.progress.say(f"{MODEL_FOLDER}/ was edited after the run. The export is of the edited model.")
            result = scene
            for spec, step in planned.steps:
                context.progress.begin(str(spec))
                result = run_checked(spec, step, result, context)
            kept = [MODEL_FOLDER, SCENE_FILE, *KEPT_BY_EXPORTS]
            publish(scene, output, context.progress, kept, former_model=identify_model(stored.scene))


def _plan_export(name: str, scene: Scene, out: Path, settings: Mapping[str, Any]) -> tuple[Plan, Setup]:
    """The steps of an export and its setup, with `settings` on top of the run's options."""
    record = scene.extras["run"]
    options = recorded_options(record)
    tools = RecordedTools(record, options)

    stages = []
    exporter = installed().find("export", name)
    if scene.assessment is None and "assessment" in getattr(exporter, "needs", ()):
        assessors = [step["name"] for step in record["steps"] if step["kind"] == "assess"]
        stages.append(("assess", assessors[-1] if assessors else DEFAULT_STEPS["assess"]))
    stages.append(("export", name))
    # A tool is built here only to check its settings. The others may no longer be installed.
    kinds_with_settings = {key.partition(".")[0] for key in settings}
    stages += [(kind, tool) for kind, tool in tools.names.items() if kind in kinds_with_settings]

    specs = tuple(Spec(*stage, options.get(stage, {})) for stage in stages)
    planned = build(Pipeline("the export", "", specs), settings, installed())
    for stage, given in planned.options.items():
        options.setdefault(stage, {}).update(given)
    return planned, Setup(Path(record["input"]), out, tools, options)
