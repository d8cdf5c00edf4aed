"""The record of what a run did, which is `extras["run"]` of its Scene, and the stages that it names."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from recon.core import Stage
from recon.pipelines.catalogue import installed
from recon.pipelines.planning import DEFAULT_TOOLS, Plan, Spec
from recon.pipelines.versions import library_versions

Options = dict[tuple[str, str], dict[str, Any]]
"""Options by their stage's kind and name."""


def start_record(planned: Plan, scene: Path) -> dict[str, Any]:
    """The record before the first step. `delegates` are the stages that have options but are not in the pipeline."""
    listed = {(spec.kind, spec.name) for spec, _ in (*planned.steps, *planned.tools)}
    delegates = {key: options for key, options in planned.options.items() if key not in listed}
    return {
        "pipeline": planned.name,
        "input": str(scene),
        "versions": library_versions(),
        "tools": {spec.kind: describe(spec, tool) for spec, tool in planned.tools},
        "delegates": [describe(Spec(*key), installed().build(*key, options)) for key, options in delegates.items()],
        "steps": [],
    }


def describe(spec: Spec, stage: Stage) -> dict[str, Any]:
    """A stage's kind, name and options as plain data, with its paths made absolute."""
    text = json.dumps(
        dataclasses.asdict(stage),  # type: ignore[call-overload]
        default=lambda value: str(value.absolute() if isinstance(value, Path) else value),
    )
    return {"kind": spec.kind, "name": spec.name, "options": json.loads(text)}


def recorded_options(record: Mapping[str, Any]) -> Options:
    """The options that a run gave its stages, less those that the installed stages no longer have."""
    options: Options = {}
    for stage in [*record["tools"].values(), *record.get("delegates", []), *record["steps"]]:
        cls: Any = installed().stages.get(stage["kind"], {}).get(stage["name"])
        known = {field.name for field in dataclasses.fields(cls)} if cls else set()
        options[stage["kind"], stage["name"]] = {key: value for key, value in stage["options"].items() if key in known}
    return options


class RecordedTools(Mapping[str, Stage]):
    """A run's tools, each built when it is first used, so that an export can do without those that are gone."""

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
