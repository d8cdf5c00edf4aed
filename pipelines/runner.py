"""Running a plan."""

import contextlib
import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Assessor, Exporter, InputError, Scene, Source
from recon.core.privacy import find_paths, hide_folders
from recon.core.stages import TOOL_KINDS
from recon.geometry.parallel import core_count
from recon.pipelines.cache import MAX_UNUSED_BYTES
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.digests import digest
from recon.pipelines.edits import MODEL_FOLDER, adopt_models, find_edited_models
from recon.pipelines.logbook import LOG_FILE, record_log
from recon.pipelines.output import OutputFolder
from recon.pipelines.planning import (
    DEFAULT_STEPS,
    Pipeline,
    Plan,
    Spec,
    add_default_steps,
    build,
    load_pipeline,
    plan,
    starting_from_model,
)
from recon.pipelines.progress import Progress
from recon.pipelines.recording import RecordedTools, describe, recorded_options, start_record
from recon.pipelines.scheduler import connected
from recon.pipelines.stepping import hide_folders_in, run_cached, run_checked
from recon.pipelines.stored import SCENE_FILE, StoredRun, digest_photos, load_run, record_place, require_finished, save
from recon.pipelines.threads import limit_library_threads
from recon.pipelines.tracing import tracing
from recon.plugins.common.results.diagnosis import require_model
from recon.plugins.source.rendered import Rendered

log = logging.getLogger(__name__)

Location = str | Path

_FROM_SOURCES = ("images", "depth", "truth")  # in an output folder, but true of any model
_FROM_THE_RUN = (MODEL_FOLDER, SCENE_FILE, "report.html", "report.json")  # what no later export removes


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
    scheduler: str | None = None,
    executor: Executor | None = None,
    cache: Location | None = None,
    progress: Progress | None = None,
) -> Scene:
    """Reconstruct `scene` with a named pipeline or a TOML file, write the results to `out`, and return them.

    `use`, `options`, `start`, `depth`, `export`, `fresh` and `scheduler` are the command line's --use, --set, --from,
    --depth, --export, --fresh and --scheduler. Without a scheduler, `executor` runs the tasks, or else a thread for
    each core. `cache` is another output folder, whose cache to share unless the run is `fresh`. The verdict is the
    result's `assessment`.
    """
    planned = prepare(pipeline, use=use, options=options, start=start, depth=depth, export=export)
    scene = Path(scene).absolute()
    if not scene.exists() and not isinstance(planned.steps[0][1], Rendered):
        raise InputError(f"{scene} does not exist.")
    shared = Path(cache).absolute() if cache and not fresh else None
    tools = {spec.kind: tool for spec, tool in planned.tools}
    setup = Setup(scene, output_folder(scene, out), tools, planned.options, shared)
    record = start_record(planned, scene)
    places = [setup.out, *find_paths([record, [describe(*step) for step in planned.steps]])]
    with _hold(setup.out) as output, _open_context(setup, scheduler or executor, progress) as context:
        output.refuse_foreign([name for _, step in planned.steps for name in step.files])
        if fresh:
            shutil.rmtree(context.cache.folder, ignore_errors=True)
        with record_log() as lines, tracing() as trace:
            try:
                result = _run_steps(planned, context, record, lines, places)
            finally:  # a run that fails needs its log most
                output.write_now(LOG_FILE, "".join(f"{hide_folders(line, places)}\n" for line in lines))
        photo_digests = digest_photos(result, context)
        result = _as_published(result, context)
        save(StoredRun(result, photo_digests), context.staging, context.out)
        _publish(result, output, context)
        record_place(setup.out)
        if shared is None:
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
    """The plan that `run` would follow. Raises if it cannot work."""
    chosen, settings = load_pipeline(pipeline, installed()), dict(options or {})
    if start is not None:
        chosen, settings["source.model.path"] = starting_from_model(chosen), Path(start).absolute()
    if depth is not None:
        chosen, settings["depth.files.folder"] = chosen.using("depth", ["files"]), Path(depth).absolute()
    for kind, names in (use or {}).items():
        chosen = chosen.using(kind, [name for name in names.split(",") if name] if isinstance(names, str) else names)
    if export:
        chosen = chosen.using("export", list(dict.fromkeys([*export, *chosen.names("export")])))
    return plan(add_default_steps(chosen, use or {}), settings, installed())


def export(
    name: str, out: Location, *, options: Mapping[str, Any] | None = None, progress: Progress | None = None
) -> None:
    """Write another format from the finished run in `out`, or from its sparse/ if that has been edited.

    The tools and options are the run's, but for `options`, which are named as for `run`.
    """
    installed().find("export", name)
    out = Path(out).absolute()
    require_finished(out)
    with _hold(out) as output:
        stored = load_run(out)
        edited = find_edited_models(stored.scene, output)
        scene = adopt_models(stored.scene, edited) if edited else stored.scene
        planned, setup = _plan_export(name, scene, out, options or {})
        with _open_context(setup, None, progress) as context:
            stored.refuse_changed_photos(context)
            if edited:
                context.progress.say(f"{MODEL_FOLDER}/ was edited after the run. The export is of the edited model.")
            result = scene
            for spec, step in planned.steps:
                context.progress.begin(str(spec))
                result = run_checked(spec, step, result, context)
            _publish(scene, output, context, _FROM_THE_RUN, _identify_model(stored.scene))


def _plan_export(name: str, scene: Scene, out: Path, settings: Mapping[str, Any]) -> tuple[Plan, Setup]:
    """The steps of an export, and its setup, with the run's options below `settings`."""
    record, exporter = scene.extras["run"], installed().find("export", name)
    options = recorded_options(record)
    tools = RecordedTools(record, options)
    stages = [("export", name)]
    if scene.assessment is None and "assessment" in getattr(exporter, "needs", ()):
        assessors = [step["name"] for step in record["steps"] if step["kind"] == "assess"]
        stages.insert(0, ("assess", assessors[-1] if assessors else DEFAULT_STEPS["assess"]))
    set_kinds = {key.partition(".")[0] for key in settings}
    stages += [(kind, tool) for kind, tool in tools.names.items() if kind in set_kinds]
    specs = tuple(Spec(*stage, options.get(stage, {})) for stage in stages)
    planned = build(Pipeline("the export", "", specs), settings, installed())
    for stage, given in planned.options.items():
        options.setdefault(stage, {}).update(given)
    return planned, Setup(Path(record["input"]), out, tools, options)


def output_folder(scene: Location, out: Location | None) -> Path:
    """`out`, or by default `recon/` in the scene's folder, or beside a video file and named after it."""
    scene = Path(scene).absolute()
    if out is not None:
        return Path(out).absolute()
    return scene.with_name(f"{scene.stem}-recon") if scene.is_file() else scene / "recon"


@contextlib.contextmanager
def _hold(out: Path) -> Iterator[OutputFolder]:
    """Lock the output folder, and turn the disk's errors into messages."""
    output = OutputFolder(out)
    try:
        with output.locked():
            yield output
    except OSError as error:
        where, cause = error.filename, error.strerror or error
        if where is None:
            raise InputError(f"The run stopped: {cause}. Finished work is kept.") from error
        advice = " Choose another output folder with --out." if Path(where).is_relative_to(out) else ""
        raise InputError(f"Cannot use {where}: {cause}.{advice}") from error


@contextlib.contextmanager
def _open_context(setup: Setup, executor: Executor | str | None, progress: Progress | None) -> Iterator[RunContext]:
    """A context with its workers: a scheduler's, an executor's, or a thread for each core."""
    with contextlib.ExitStack() as stack:
        stack.callback(limit_library_threads())
        if isinstance(executor, str):
            shared = [path for path in (setup.input, OutputFolder(setup.out).staging) if path.exists()]
            executor = stack.enter_context(connected(executor, shared))
        yield RunContext(setup, executor or stack.enter_context(ThreadPoolExecutor(core_count())), progress)


def _run_steps(
    planned: Plan, context: RunContext, record: dict[str, Any], lines: list[str], places: list[Path]
) -> Scene:
    scene, key = Scene.empty(), context.tool_key(TOOL_KINDS[-1])
    for spec, step in planned.steps:
        context.progress.begin(str(spec))
        log.debug("[%s]", spec)
        started = time.perf_counter()
        if isinstance(step, Assessor):
            require_model(scene, context)
        if isinstance(step, Exporter):
            run_checked(spec, step, scene.replace(extras={**scene.extras, "run": record}), context)
        elif isinstance(step, Source):
            scene = hide_folders_in(run_checked(spec, step, scene, context), places)
            key = digest([key, scene.replace(inputs=None)])
            log.debug("%d views of %d cameras", len(scene.views), len(scene.cameras))
        else:
            scene, key = run_cached(spec, step, scene, context, key, lines, places)
        record["steps"].append(describe(spec, step) | {"seconds": round(time.perf_counter() - started, 3)})
    return scene.replace(extras={**scene.extras, "run": record})


def _publish(
    scene: Scene, output: OutputFolder, context: RunContext, spared: Sequence[str] = (), former_model: str = ""
) -> None:
    """Move what is staged into place, and remove the exports of other models, unless the run has read from them."""
    read = {*find_paths(scene.extras["run"]), *map(Path, {*scene.views.path.tolist(), *scene.views.mask.tolist()})}
    out = output.path.resolve()
    folders = {path.resolve() for path in {path.parent if path.is_file() else path for path in read}}
    inputs = [folder.relative_to(out).parts[0] for folder in folders if out in folder.parents]
    for remark in output.publish(_identify_model(scene), {LOG_FILE, *_FROM_SOURCES, *inputs, *spared}, former_model):
        context.progress.say(remark)


def _identify_model(scene: Scene) -> str:
    """A digest of all that exports show of a scene."""
    views, poses, tracks = scene.views, scene.poses, scene.tracks
    cameras = scene.cameras.params[views.camera]
    photos = views.name, views.key, views.gps
    return digest([*photos, cameras, poses.cam_from_world, poses.component, tracks.xyz, tracks.pixels])


def _as_published(scene: Scene, context: RunContext) -> Scene:
    """With staged images named where they will be once published."""
    paths = np.strings.replace(scene.views.path, str(context.staging), str(context.out))
    return scene.replace(views=scene.views.replace(path=paths))
