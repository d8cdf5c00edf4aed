"""Running a plan."""

import contextlib
import dataclasses
import json
import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Assessor, Exporter, InputError, PluginError, ReconError, Scene, Source, Stage, Step
from recon.core.stages import TOOL_KINDS
from recon.geometry.parallel import core_count
from recon.pipelines.cache import library_versions
from recon.pipelines.catalogue import installed
from recon.pipelines.context import RunContext, Setup
from recon.pipelines.contracts import faults, undeclared_writes
from recon.pipelines.logbook import LOG_FILE, record_log
from recon.pipelines.output import OutputFolder
from recon.pipelines.packing import digest
from recon.pipelines.planning import (
    DEFAULT_STEPS,
    DEFAULT_TOOLS,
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
from recon.pipelines.scheduler import connected
from recon.pipelines.stored import SCENE_FILE, load, save
from recon.pipelines.threads import limit_library_threads
from recon.plugins.common.diagnosis import require_model
from recon.plugins.source.rendered import Rendered

log = logging.getLogger(__name__)

Location = str | Path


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
    each core. `cache` is another output folder, whose cache to share. The verdict is the result's `assessment`.
    """
    planned = prepare(pipeline, use=use, options=options, start=start, depth=depth, export=export)
    scene = Path(scene).absolute()
    if not scene.exists() and not isinstance(planned.steps[0][1], Rendered):
        raise InputError(f"{scene} does not exist.")
    setup = _setup(planned, scene, output_folder(scene, out), Path(cache).absolute() if cache else None)
    with _session(setup, scheduler or executor, progress) as (context, output):
        output.refuse_foreign([name for _, step in planned.steps for name in step.files])
        if fresh:
            shutil.rmtree(context.cache.folder, ignore_errors=True)
        with record_log() as lines:
            try:
                result = _as_published(_run_steps(planned, context, lines), context)
            finally:  # a run that fails needs its log most
                output.write_now(LOG_FILE, "".join(f"{line}\n" for line in lines))
        save(result, context.staging / SCENE_FILE, context.out)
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
    """Write another format from the finished run in `out`. `options` are named as for `run`."""
    exporter: Any = installed().find("export", name)
    out = Path(out).absolute()
    scene = load(out)
    record = scene.extras["run"]
    stored = (
        Spec("depth", tool["name"], tool["options"]) for tool in record["tools"].values() if tool["kind"] == "depth"
    )
    tools = {kind: Spec(kind, name) for kind, name in DEFAULT_TOOLS.items()} | {spec.kind: spec for spec in stored}
    steps = [Spec("export", name)]
    if scene.assessment is None and "assessment" in exporter.needs:  # format 1 stored none
        steps.insert(0, Spec("assess", DEFAULT_STEPS["assess"]))
    planned = build(Pipeline("the export", "", (*steps, *tools.values())), options or {}, installed())
    with _session(_setup(planned, Path(record["input"]), out), None, progress) as (context, _):
        for spec, step in planned.steps:
            scene = _checked(spec, step, scene, context)


def _setup(planned: Plan, scene: Path, out: Path, cache: Path | None = None) -> Setup:
    return Setup(scene, out, {spec.kind: tool for spec, tool in planned.tools}, planned.options, cache)


def output_folder(scene: Location, out: Location | None) -> Path:
    """`out`, or by default `recon/` in the scene's folder, or beside a video file and named after it."""
    scene = Path(scene).absolute()
    if out is not None:
        return Path(out).absolute()
    return scene.with_name(f"{scene.stem}-recon") if scene.is_file() else scene / "recon"


@contextlib.contextmanager
def _session(
    setup: Setup, executor: Executor | str | None, progress: Progress | None
) -> Iterator[tuple[RunContext, OutputFolder]]:
    """Hold the output folder and the workers, and publish what was staged if all goes well."""
    output = OutputFolder(setup.out)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(output.locked())
            stack.callback(limit_library_threads())
            if isinstance(executor, str):
                shared = [path for path in (setup.input, output.staging) if path.exists()]
                executor = stack.enter_context(connected(executor, shared))
            context = RunContext(setup, executor or stack.enter_context(ThreadPoolExecutor(core_count())), progress)
            yield context, output
            for remark in output.publish():
                context.progress.say(remark)
    except OSError as error:
        where, cause = error.filename, error.strerror or error
        if where is None:
            raise InputError(f"The run stopped: {cause}. Finished work is kept.") from error
        advice = " Choose another output folder with --out." if Path(where).is_relative_to(setup.out) else ""
        raise InputError(f"Cannot use {where}: {cause}.{advice}") from error


def _run_steps(planned: Plan, context: RunContext, lines: list[str]) -> Scene:
    record: dict[str, Any] = {
        "pipeline": planned.name,
        "input": str(context.input),
        "versions": library_versions(),
        "tools": {spec.kind: _describe(spec, tool) for spec, tool in planned.tools},
        "steps": [],
    }
    scene, key = Scene.empty(), ""
    for spec, step in planned.steps:
        context.progress.begin(str(spec))
        log.debug("[%s]", spec)
        started = time.perf_counter()
        if isinstance(step, Assessor):
            require_model(scene, context)
        if isinstance(step, Exporter):
            _checked(spec, step, scene.replace(extras={**scene.extras, "run": record}), context)
        elif isinstance(step, Source):
            scene = _checked(spec, step, scene, context)
            key = digest([scene, context.tool_keys[TOOL_KINDS[-1]]])
            log.debug("%d views of %d cameras", len(scene.views), len(scene.cameras))
        else:
            key = digest([key, context.key_of(step)])
            scene = _run_cached(spec, step, scene, context, key, lines)
        record["steps"].append(_describe(spec, step) | {"seconds": round(time.perf_counter() - started, 3)})
    return scene.replace(extras={**scene.extras, "run": record})


def _run_cached(spec: Spec, step: Step, scene: Scene, context: RunContext, key: str, lines: list[str]) -> Scene:
    """Run a step, or take its changes from the cache and log again what it logged then."""
    start = len(lines)

    def compute() -> tuple[dict[str, Any], list[str]]:
        result = _checked(spec, step, scene, context)
        for note in result.notes[len(scene.notes) :]:
            log.debug("%s", f"{note.image}: {note.text}" if note.image else note.text)
        changes = {part: value for part, value in result.fields().items() if value is not getattr(scene, part)}
        return changes, lines[start:]

    changes, logged = context.cache.get(key, compute)
    for line in logged[len(lines) - start :]:
        log.debug("%s", line)
    return scene.replace(**changes)


def _checked(spec: Spec, step: Step, scene: Scene, context: RunContext) -> Scene:
    try:
        result = step.run(scene, context)
    except Exception as error:
        if not isinstance(error, ReconError):
            error.add_note(f"This happened in the step {spec}, from {type(step).__module__}.")
        raise
    if fault := next(faults(result, step), None):
        raise PluginError(f"The step {spec}, from {type(step).__module__}, returned a malformed Scene: {fault}.")
    if parts := undeclared_writes(scene, result, step):
        raise PluginError(
            f"The step {spec}, from {type(step).__module__}, wrote {' and '.join(parts)}, which it does not declare. "
            "Add that to its `changes`."
        )
    return result


def _describe(spec: Spec, stage: Stage) -> dict[str, Any]:
    options = json.loads(json.dumps(dataclasses.asdict(stage), default=str))  # type: ignore[call-overload]
    return {"kind": spec.kind, "name": spec.name, "options": options}


def _as_published(scene: Scene, context: RunContext) -> Scene:
    """With staged images named where they will be once published."""
    paths = np.strings.replace(scene.views.path, str(context.staging), str(context.out))
    return scene.replace(views=scene.views.replace(path=paths))
