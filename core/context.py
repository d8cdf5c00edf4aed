"""The context: what a stage can ask of the run that it is part of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar, TypeVarTuple, overload

import numpy as np

from recon.core.answers import DepthMap, Features, Group, LocalModel
from recon.core.errors import ReconError
from recon.core.stages import Backbone, DepthEstimator, Extractor, Judge, Matcher, Stage
from recon.core.views import View
from recon.geometry.arrays import Array

Result = TypeVar("Result")
AnyTool = TypeVar("AnyTool", bound=Stage)
Arguments = TypeVarTuple("Arguments")

WORK_FOLDER = ".recon"
"""The folder in which an output folder keeps its cache and its records."""

_MAP_TASKS_AHEAD = 256  # enough that one slow task does not leave the workers idle


class Context(ABC):
    """A run's tools, cache and workers. Every stage is given one.

    - `features`, `matches`, `judge`, `reconstruct` and `depth` ask the pipeline's tools, and cache their answers.
    - `remember` caches the result of any task.
    - `map` and `stream` spread tasks over the workers.

    A task is a module-level function that takes a context first. Its arguments and its result must pickle, because it
    may run in another process.
    """

    input: Path
    """The absolute path of the folder or file that the user named."""
    out: Path
    """The output folder. Stages do not write here, but to `staging`."""
    staging: Path
    """A folder whose files move to `out` when the run has succeeded. Only sources and exporters run every time, so
    only they should write here."""

    @overload
    def tool(self, kind: Literal["features"]) -> Extractor: ...
    @overload
    def tool(self, kind: Literal["matcher"]) -> Matcher: ...
    @overload
    def tool(self, kind: Literal["judge"]) -> Judge: ...
    @overload
    def tool(self, kind: Literal["backbone"]) -> Backbone: ...
    @overload
    def tool(self, kind: Literal["depth"]) -> DepthEstimator: ...
    @overload
    def tool(self, kind: str) -> Stage: ...
    @abstractmethod
    def tool(self, kind: str) -> Stage:
        """Return the pipeline's tool of a kind: `features`, `matcher`, `judge`, `backbone` or `depth`.

        Calling its methods directly bypasses the cache. A cached result that asked for a tool is computed again when
        that tool changes.
        """

    @abstractmethod
    def stage(self, kind: str, name: str) -> Stage:
        """Build any installed stage, with the options that the user set for it. Raises InputError if there is none.

        A cached result that asked for a stage is computed again when that stage changes.
        """

    @abstractmethod
    def remember(self, task: Callable[["Context", *Arguments], Result], /, *arguments: *Arguments) -> Result:
        """Return `task(context, *arguments)`, from the cache if this run or an earlier one has computed it.

        The result is computed again if the task's code or its arguments change, or any tool or stage that it asked the
        context for, even through other cached results. It must depend on nothing else. A Path among the arguments
        stands for the content of its files, and a `View` for its image.

        The result may hold arrays, numbers, text, None, paths, records, and tuples, lists and dicts of them. Each
        caller gets a copy of its own, which it may write to.
        """

    @abstractmethod
    def stream(
        self,
        label: str,
        task: Callable[["Context", *Arguments], Result],
        arguments: Iterable[tuple[*Arguments]],
        count: int | None = None,
        runs: Stage | None = None,
        ahead: int = 32,
    ) -> Iterator[Result]:
        """Yield the results of `map` one by one, for when they are too large to hold together.

        Only `ahead` of the arguments and results are in memory at a time.
        """

    @abstractmethod
    def scratch(self, *key: object) -> Path:
        """Return a folder in the cache for files that belong to `key`, which is hashed as a task's arguments are.

        The folder exists. It may hold the files of an earlier run, even of one that was interrupted.
        """

    @abstractmethod
    def measured_depth(self, view: View) -> DepthMap | None:
        """Return a view's depth if the depth tool knows it without poses, as from a sensor. It is not cached.

        A cached result that asks this way, and not through `tool`, holds for all depth tools that measure nothing.
        """

    def map(
        self,
        label: str,
        task: Callable[["Context", *Arguments], Result],
        arguments: Iterable[tuple[*Arguments]],
        runs: Stage | None = None,
        count: int | None = None,
    ) -> list[Result]:
        """Run `task(context, *each)` on the workers for each tuple of `arguments`, and return the results in order.

        `label` names the work in the progress bar. `runs` is the stage that the tasks run, if any: if it uses a
        network, they go to the workers that have a GPU. The results are cached only if the task calls `remember`.
        Inside a task, `map` runs its tasks one after another.

        `arguments` is read as the work proceeds, so a generator saves memory. Then give the number of tasks as `count`:
        without it, the progress bar's total is the number read so far.
        """
        return list(self.stream(label, task, arguments, count, runs, _MAP_TASKS_AHEAD))

    def features(self, view: View, effort: int = 0) -> Features:
        """Return a view's keypoints and descriptors, at an effort from 0 to `MAX_EFFORT`."""
        return self.remember(_extract_features, view, int(effort))

    def matches(self, first: View, second: View, effort: int = 0, cached: bool = True) -> Array:
        """Return a pair's unverified matches, as (m, 2) rows of the two views' features at this effort.

        A task whose own result is cached can pass `cached=False`, and so save an entry.
        """
        if not cached:
            return _match_features(self, first, second, int(effort))
        if first.key > second.key:  # one answer serves both orders
            return self.matches(second, first, effort)[:, ::-1]
        return self.remember(_match_features, first, second, int(effort))

    def judge(self, group: Group) -> Array:
        """Return (m,) float: for each of a group's pairs, the confidence from 0 to 1 that it is no doppelganger."""
        return self.remember(_judge_pairs, group)

    def reconstruct(self, group: Group) -> LocalModel | None:
        """Return the backbone's local model of a group, not yet verified, or None if it made none."""
        return self.remember(_reconstruct_group, group)

    def depth(self, views: tuple[View, ...], model: LocalModel) -> DepthMap:
        """Return the dense depth of `views[0]`, in the units of `model`, whose row i belongs to `views[i]`."""
        return self.remember(_estimate_depth, views, model)


@contextmanager
def _naming_in_errors(tool: AnyTool) -> Iterator[AnyTool]:
    """Name the tool in an unexpected error, which would otherwise name only the step that asked it."""
    try:
        yield tool
    except Exception as error:
        if not isinstance(error, ReconError):
            error.add_note(f"This happened in the tool {type(tool).__name__}, from {type(tool).__module__}.")
        raise


def _extract_features(context: Context, view: View, effort: int) -> Features:
    with _naming_in_errors(context.tool("features")) as extractor:
        return extractor.extract(view, effort, context)


def _match_features(context: Context, first: View, second: View, effort: int) -> Array:
    with _naming_in_errors(context.tool("matcher")) as matcher:
        matches = matcher.match(first, second, effort, context)
        return matches if len(matches) else np.empty((0, 2), np.int32)  # an array of an empty list has no columns


def _judge_pairs(context: Context, group: Group) -> Array:
    with _naming_in_errors(context.tool("judge")) as judge:
        return judge.judge(group, context)


def _reconstruct_group(context: Context, group: Group) -> LocalModel | None:
    with _naming_in_errors(context.tool("backbone")) as backbone:
        return backbone.reconstruct(group, context)


def _estimate_depth(context: Context, views: tuple[View, ...], model: LocalModel) -> DepthMap:
    with _naming_in_errors(context.tool("depth")) as estimator:
        return estimator.estimate(views, model, context)
