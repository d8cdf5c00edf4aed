"""What a stage can ask of the run that it is part of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from recon.core.answers import DepthMap, Features, Group, LocalModel
from recon.core.stages import Stage
from recon.core.views import View
from recon.geometry.arrays import Array

Result = TypeVar("Result")

WORK_FOLDER = ".recon"
"""Where an output folder keeps its cache and its records."""


class Context(ABC):
    """The run's tools, cache and workers. A task is a module-level function that takes a context first."""

    input: Path
    """The folder or file that the user named."""
    out: Path
    """The output folder. Stages do not write here, but to `staging`."""
    staging: Path
    """Files written here move to `out` when the run has succeeded."""

    @abstractmethod
    def tool(self, kind: str) -> Any:
        """The tool of a kind. Its answers are remembered only through the methods below."""

    @abstractmethod
    def stage(self, kind: str, name: str) -> Stage:
        """Any installed stage by name, with the options that the user set for it.

        A cached result that asked for a stage is computed again when that stage changes.
        """

    @abstractmethod
    def remember(self, uses: str | None, task: Callable[..., Result], *arguments: Any) -> Result:
        """`task(context, *arguments)`, computed once. `uses` is the last kind of tool that it calls, if any.

        Each caller gets a copy of the result. A Path among the arguments stands for the content of its files.
        """

    @abstractmethod
    def stream(
        self,
        label: str,
        task: Callable[..., Result],
        arguments: Iterable[tuple[Any, ...]],
        count: int,
        runs: Stage | None = None,
        ahead: int = 32,
    ) -> Iterator[Result]:
        """As `map` for `count` tasks, with only `ahead` of their arguments and results in memory at a time."""

    @abstractmethod
    def scratch(self, *key: Any) -> Path:
        """A folder in the cache for files that belong to `key`."""

    def map(
        self, label: str, task: Callable[..., Result], arguments: Iterable[tuple[Any, ...]], runs: Stage | None = None
    ) -> list[Result]:
        """`task(context, *each)` for each tuple of arguments, spread over the workers, in order.

        If the stage that the tasks run is given and uses a network, they go to the workers that have a GPU.
        """
        arguments = list(arguments)
        return list(self.stream(label, task, arguments, len(arguments), runs, 256))

    def features(self, view: View, effort: int = 0) -> Features:
        """A view's keypoints."""
        return self.remember("features", _features, view, int(effort))

    def matches(self, first: View, second: View, effort: int = 0) -> Array:
        """A pair's unverified matches."""
        if first.key > second.key:  # one answer serves both orders
            return self.matches(second, first, effort)[:, ::-1]
        return self.remember("matcher", _matches, first, second, int(effort))

    def judge(self, group: Group) -> Array:
        """How surely each of a group's pairs shows one place."""
        return self.remember("judge", _judge, group)

    def reconstruct(self, group: Group) -> LocalModel | None:
        """A group's local model, not yet verified."""
        return self.remember("backbone", _reconstruct, group)

    def depth(self, views: tuple[View, ...], model: LocalModel) -> DepthMap:
        """The dense depth of the first of some posed views."""
        return self.remember("depth", _depth, views, model)


def _features(context: Context, view: View, effort: int) -> Features:
    return context.tool("features").extract(view, effort, context)


def _matches(context: Context, first: View, second: View, effort: int) -> Array:
    return context.tool("matcher").match(first, second, effort, context)


def _judge(context: Context, group: Group) -> Array:
    return context.tool("judge").judge(group, context)


def _reconstruct(context: Context, group: Group) -> LocalModel | None:
    return context.tool("backbone").reconstruct(group, context)


def _depth(context: Context, views: tuple[View, ...], model: LocalModel) -> DepthMap:
    return context.tool("depth").estimate(views, model, context)
