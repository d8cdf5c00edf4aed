"""Every installed stage and pipeline, by name."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import pluggy

from recon.core import hooks
from recon.core.errors import InputError, unknown
from recon.core.stages import STEP_KINDS, TOOL_KINDS, Stage


class Registry:
    """Gathers what plugins offer. One that fails is noted in `problems`, and the rest go on."""

    def __init__(self, entry_points: Iterable[EntryPoint] = ()) -> None:
        self.stages: dict[str, dict[str, type[Stage]]] = {kind: {} for kind in STEP_KINDS + TOOL_KINDS}
        self.pipelines: dict[str, Path] = {}
        self.problems: list[str] = []
        for entry_point in entry_points:
            self.load(entry_point.name, entry_point.load)

    def load(self, plugin: str, importer: Callable[[], object]) -> None:
        """Add what the module that `importer` returns offers through the hooks."""

        def claim(table: dict[str, Any], what: str, name: str, value: Any) -> None:
            if table.setdefault(name, value) != value:
                self.problems.append(f"The plugin {plugin!r} offers the {what} {name!r}, but that name is in use.")

        def add_stage(name: str, cls: type[Stage]) -> None:
            if not (issubclass(cls, Stage) and dataclasses.is_dataclass(cls)):
                raise TypeError(f"{name!r} is not a dataclass that derives from a kind of stage")
            claim(self.stages[cls.kind], f"{cls.kind} stage", name, cls)

        try:
            manager = pluggy.PluginManager("recon")
            manager.add_hookspecs(hooks)
            manager.register(importer())
            manager.check_pending()
            manager.hook.recon_stages(register=add_stage)
            manager.hook.recon_pipelines(register=lambda name, path: claim(self.pipelines, "pipeline", name, path))
        except Exception as error:
            self.problems.append(f"The plugin {plugin!r} failed to load: {type(error).__name__}: {error}")

    def find(self, kind: str, name: str) -> type[Stage]:
        """A stage's class."""
        if kind not in self.stages:
            raise unknown("kind of stage", kind, self.stages)
        if name not in self.stages[kind]:
            raise InputError(" ".join([str(unknown(f"{kind} plugin", name, self.stages[kind])), *self.problems]))
        return self.stages[kind][name]

    def build(self, kind: str, name: str, options: Mapping[str, Any]) -> Stage:
        """A stage with its options checked, and converted if they are text."""
        cls: Any = self.find(kind, name)
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for option in options.keys() - fields:
            raise unknown(f"{kind}.{name} option", option, fields)
        if not options and all(field.default is not dataclasses.MISSING for field in fields.values()):
            return cls()
        import pydantic  # slow to import, and most runs set no option

        try:
            return pydantic.TypeAdapter(cls).validate_python(options)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{'.'.join([kind, name, *map(str, problem['loc'][:1])])}: {problem['msg']}.") from None
