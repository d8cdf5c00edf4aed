"""Running a pipeline, from the user's arguments to the published results."""

import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Assessor, Exporter, InputError, Scene, Source
from recon.core.privacy import find_paths, hide_folders
from recon.pipelines.cache import MAX_UNUSED_BYTES
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.defaults import PATH_OPTIONS
from recon.pipelines.dependencies import SHARED_DEPENDENCIES
from recon.pipelines.digests import digest
from recon.pipelines.logbook import LOG_FILE, record_log
from recon.pipelines.output import OutputFolder
from recon.pipelines.planning import Plan, load_pipeline, plan
from recon.pipelines.progress import Progress
from recon.pipelines.publishing import lock_output, publish
from recon.pipelines.recording import describe, start_record
from recon.pipelines.stepping import hide_folders_in, run_cached, run_checked
from recon.pipelines.stored import StoredRun, digest_photos, record_place, save
from recon.pipelines.tracing import tracing
from recon.pipelines.variants import add_default_steps, replace_stages, start_from_model
from recon.pipelines.workers import check_threads, open_context
from recon.plugins.common.results.diagnosis import require_model

log = logging.getLogger(__name__)

Location = str | Path
"""A path, as text or as a Path."""


def run(
    pipeline: Location,
    scene: Location,
    out: Location | None = None,
    *,
    use: Mapping[str, str | Sequence[str]] | None = None,
    options: Mapping[str, Any] | None = None,
    start: Location | None = None,
    depth: Location | None = None,
    export: Sequence[str] = (),
    fresh: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    cache: Location | None = None,
    progress: Progress | None = None,
) -> Scene:
    """Reconstruct a scene, write the results, and return the final Scene, whose `assessment` holds the verdict.

    - `pipeline`: the name of an installed pipeline, or the path of a TOML file.
    - `scene`: a folder of images, a folder that holds `images/` or a video, or a video.
    - `out`: the output folder. By default it is `recon/` in the scene's folder, or `NAME-recon/` beside a video.
    - `use`: by kind, the names of the stages that replace the pipeline's, as a list or joined by commas (--use).
    - `options`: values by KIND.NAME.OPTION (--set).
    - `start`: a COLMAP model to take the first poses from (--from).
    - `depth`: a folder of depth maps, named as the images are (--depth).
    - `export`: the names of exporters to run besides the pipeline's (--export).
    - `fresh`: whether to delete the output folder's cache first (--fresh).
    - `threads`: how many threads run the tasks and the large loops. By default one for each core (--threads).
    - `scheduler`: the address of a Dask scheduler, whose workers run the tasks (--scheduler).
    - `executor`: what runs the tasks if there is no scheduler. By default it is a pool of threads.
    - `cache`: another output folder, whose cache to share unless the run is `fresh`.
    - `progress`: what is told of each step and task.

    Raises InputError for bad arguments or input, and NothingReconstructed if no view can be registered.
    """
    check_threads(threads)
    planned = prepare(pipeline, use=use, options=options, start=start, depth=depth, export=export)
    scene = Path(scene).absolute()
    _require_input(planned, scene)
    shared_cache = Path(cache).absolute() if cache and not fresh else None
    tools = {spec.kind: tool for spec, tool in planned.tools}
    setup = Setup(scene, output_folder(scene, out), tools, planned.options, shared_cache)
    with lock_output(setup.out) as output, open_context(setup, progress, threads, scheduler, executor) as context:
        output.refuse_foreign([name for _, step in planned.steps for name in step.files])
        if fresh:
            shutil.rmtree(context.cache.folder, ignore_errors=True)
        with tracing() as trace:
            result = _run_with_log(planned, context, output)
        result = _save_and_publish(result, context, output)
        if shared_cache is None:
            context.cache.prune(trace.entries, MAX_UNUSED_BYTES)
    return result


def prepare(
    pipeline: Location,
    *,
    use: Mapping[str, str | Sequence[str]] | None = None,
    options: Mapping[str, Any] | None = None,
    start: Location | None = None,
    depth: Location | None = None,
    export: Sequence[str] = (),
) -> Plan:
    """Make the plan that `run` would follow with these arguments. Raises InputError if it cannot work."""
    registry = installed()
    variant = load_pipeline(pipeline, registry)
    use = use or {}
    settings = dict(options or {})
    if start is not None:
        _, source, _ = PATH_OPTIONS["start"].split(".")
        variant = start_from_model(variant, source)
        settings[PATH_OPTIONS["start"]] = Path(start).absolute()
    if depth is not None:
        _, depth_tool, _ = PATH_OPTIONS["depth"].split(".")
        variant = replace_stages(variant, "depth", [depth_tool], registry)
        settings[PATH_OPTIONS["depth"]] = Path(depth).absolute()
    for kind, names in use.items():
        if isinstance(names, str):
            names = [name for name in names.split(",") if name]
        variant = replace_stages(variant, kind, names, registry)
    if export:
        exporters = dict.fromkeys([*export, *variant.names("export")])
        variant = replace_stages(variant, "export", list(exporters), registry)
    variant = add_default_steps(variant, chosen=use)
    return plan(variant, settings, registry)


def output_folder(scene: Location, out: Location | None) -> Path:
    """Return `out` as an absolute path or, if it is None, the default output folder of `scene`."""
    if out is not None:
        return Path(out).absolute()
    scene = Path(scene).absolute()
    return scene.with_name(f"{scene.stem}-recon") if scene.is_file() else scene / "recon"


def _require_input(planned: Plan, scene: Path) -> None:
    makes_own_input = any(isinstance(step, Source) and step.makes_own_input for _, step in planned.steps)
    if not makes_own_input and not scene.exists():
        raise InputError(f"{scene} does not exist.")


def _run_with_log(planned: Plan, context: RunContext, output: OutputFolder) -> Scene:
    """Run the steps, and write the log even if one fails."""
    record = start_record(planned, context.input)
    step_records = [describe(spec, step) for spec, step in planned.steps]
    private_paths = [context.out, *find_paths([record, step_records])]
    with record_log() as log_lines:
        try:
            return _run_steps(planned, context, record, log_lines, private_paths)
        finally:
            text = "".join(f"{hide_folders(line, private_paths)}\n" for line in log_lines)
            output.write_now(LOG_FILE, text)


def _run_steps(
    planned: Plan, context: RunContext, record: dict[str, Any], log_lines: list[str], private_paths: list[Path]
) -> Scene:
    """Sources and exporters touch files, and so always run. Any other step may come from the cache."""
    scene = Scene.empty()
    # These keys must exist before the first task is sent, for the workers to take them over.
    scene_key = digest([context.dependencies.key(name) for name in SHARED_DEPENDENCIES])
    for spec, step in planned.steps:
        context.progress.begin(str(spec))
        log.debug("[%s]", spec)
        started = time.perf_counter()
        if isinstance(step, Assessor):
            require_model(scene, context)
        if isinstance(step, Exporter):
            run_checked(spec, step, _attach_record(scene, record), context)
        elif isinstance(step, Source):
            scene = run_checked(spec, step, scene, context)
            scene = hide_folders_in(scene, private_paths)
            scene_key = digest([scene_key, scene.replace(inputs=None)])
            log.debug("%d views of %d cameras", len(scene.views), len(scene.cameras))
        else:
            scene, scene_key = run_cached(spec, step, scene, context, scene_key, log_lines, private_paths)
        seconds = round(time.perf_counter() - started, 3)
        record["steps"].append(describe(spec, step) | {"seconds": seconds})
    return _attach_record(scene, record)


def _attach_record(scene: Scene, record: dict[str, Any]) -> Scene:
    return scene.replace(extras={**scene.extras, "run": record})


def _save_and_publish(scene: Scene, context: RunContext, output: OutputFolder) -> Scene:
    """Store the scene and move all results into place. Returns the scene with staged images at their final paths."""
    photo_digests = digest_photos(scene, context)
    final_paths = np.strings.replace(scene.views.path, str(context.staging), str(context.out))
    scene = scene.replace(views=scene.views.replace(path=final_paths))
    save(StoredRun(scene, photo_digests), context.staging, context.out)
    publish(scene, output, context.progress)
    record_place(context.out)
    return scene
