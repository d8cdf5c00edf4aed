"""The registry: every installed stage and pipeline, by name."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import pluggy

from recon.core import hooks
from recon.core.errors import InputError, unknown
from recon.core.stages import KINDS, Stage


class Registry:
    """Loads plugins and holds what they register. A plugin that fails is noted, and the others still load."""

    stages: dict[str, dict[str, type[Stage]]]
    """Each stage's class, by kind and then by name."""
    pipelines: dict[str, Path]
    """Each pipeline's TOML file, by name."""
    problems: list[str]
    """A sentence for each plugin that failed to load, and for each name that was registered twice."""

    def __init__(self, entry_points: Iterable[EntryPoint] = ()) -> None:
        self.stages = {kind: {} for kind in KINDS}
        self.pipelines = {}
        self.problems = []
        for entry_point in entry_points:
            self.load(entry_point.name, entry_point.load)

    def load(self, plugin: str, importer: Callable[[], object]) -> None:
        """Call the hooks of the module that `importer` returns. `plugin` is its name in messages."""
        try:
            manager = pluggy.PluginManager("recon")
            manager.add_hookspecs(hooks)
            manager.register(importer())
            manager.check_pending()
            manager.hook.recon_stages(register=partial(self._add_stage, plugin))
            manager.hook.recon_pipelines(register=partial(self._add_pipeline, plugin))
        except Exception as error:
            self.problems.append(f"The plugin {plugin!r} failed to load: {type(error).__name__}: {error}")

    def find(self, kind: str, name: str) -> type[Stage]:
        """Return a stage's class. Raises InputError if there is none."""
        if kind not in self.stages:
            raise unknown("kind of stage", kind, self.stages)
        if name not in self.stages[kind]:
            error = unknown(f"{kind} plugin", name, self.stages[kind])
            raise InputError(" ".join([str(error), *self.problems]))
        return self.stages[kind][name]

    def build(self, kind: str, name: str, options: Mapping[str, Any]) -> Stage:
        """Build a stage from its options, which are converted if they are text. Raises InputError for a bad one."""
        cls: Any = self.find(kind, name)
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for option in options:
            if option not in fields:
                raise unknown(f"{kind}.{name} option", option, fields)
        if not options and all(field.default is not dataclasses.MISSING for field in fields.values()):
            return cls()
        import pydantic  # slow to import, and most runs set no option

        try:
            return pydantic.TypeAdapter(cls).validate_python(options)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            setting = f"{kind}.{name}.{problem['loc'][0]}" if problem["loc"] else f"{kind}.{name}"
            raise InputError(f"{setting}: {problem['msg']}.") from None

    def _add_stage(self, plugin: str, name: str, cls: type[Stage]) -> None:
        if not (issubclass(cls, Stage) and dataclasses.is_dataclass(cls)):
            raise TypeError(f"{name!r} is not a dataclass that derives from a kind of stage")
        if self.stages[cls.kind].setdefault(name, cls) != cls:
            self._note_clash(plugin, f"{cls.kind} stage", name)

    def _add_pipeline(self, plugin: str, name: str, path: Path) -> None:
        if self.pipelines.setdefault(name, path) != path:
            self._note_clash(plugin, "pipeline", name)

    def _note_clash(self, plugin: str, what: str, name: str) -> None:
        self.problems.append(f"The plugin {plugin!r} offers the {what} {name!r}, but that name is in use.")
