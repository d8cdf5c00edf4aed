"""The record of which stages a run used, with what options. It is `extras["run"]` of the run's Scene."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from recon.core import Stage
from recon.pipelines.catalogue import installed
from recon.pipelines.defaults import DEFAULT_TOOLS
from recon.pipelines.planning import Options, Plan, Spec
from recon.pipelines.versions import library_versions


def start_record(planned: Plan, scene: Path) -> dict[str, Any]:
    """Make the record of a run on the input `scene`. The runner adds to its `steps` as they finish.

    Its `delegates` are the stages that have options set, but that the pipeline does not list.
    """
    listed = {(spec.kind, spec.name) for spec, _ in planned.steps + planned.tools}
    delegates = [
        describe(Spec(kind, name), installed().build(kind, name, options))
        for (kind, name), options in planned.options.items()
        if (kind, name) not in listed
    ]
    return {
        "pipeline": planned.name,
        "input": str(scene),
        "versions": library_versions(),
        "tools": {spec.kind: describe(spec, tool) for spec, tool in planned.tools},
        "delegates": delegates,
        "steps": [],
    }


def describe(spec: Spec, stage: Stage) -> dict[str, Any]:
    """Return a stage's `kind`, `name` and `options` as JSON data, with its paths made absolute."""
    options = dataclasses.asdict(stage)  # type: ignore[call-overload]
    text = json.dumps(options, default=_as_text)
    return {"kind": spec.kind, "name": spec.name, "options": json.loads(text)}


def recorded_options(record: Mapping[str, Any]) -> Options:
    """Read the options that a run gave its stages, without those that the installed stages no longer have."""
    options: Options = {}
    for stage in [*record["tools"].values(), *record.get("delegates", []), *record["steps"]]:
        kind, name = stage["kind"], stage["name"]
        cls: Any = installed().stages.get(kind, {}).get(name)
        known = {field.name for field in dataclasses.fields(cls)} if cls else set()
        options[kind, name] = {option: value for option, value in stage["options"].items() if option in known}
    return options


class RecordedTools(Mapping[str, Stage]):
    """A run's tools by kind. Each is built on first use, so that an export can do without those that are gone."""

    names: dict[str, str]
    """The name of the tool of each kind."""

    def __init__(self, record: Mapping[str, Any], options: Options) -> None:
        self.names = DEFAULT_TOOLS | {tool["kind"]: tool["name"] for tool in record["tools"].values()}
        self._options = options
        self._built: dict[str, Stage] = {}

    def __getitem__(self, kind: str) -> Stage:
        if kind not in self._built:
            name = self.names[kind]
            self._built[kind] = installed().build(kind, name, self._options.get((kind, name), {}))
        return self._built[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _as_text(value: Any) -> str:
    return str(value.absolute() if isinstance(value, Path) else value)
