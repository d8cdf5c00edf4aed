"""The keys of what a cached answer can depend on besides its arguments: recon itself, the tools and other stages."""

from collections.abc import Mapping
from typing import Any

from recon.core import DepthEstimator, InputError, Stage
from recon.core.stages import TOOL_KINDS
from recon.pipelines.catalogue import installed
from recon.pipelines.digests import digest
from recon.pipelines.versions import library_versions, recon_version

RECON = "recon"
"""The dependency on recon's own code and its libraries, which every answer has."""
MEASURED_DEPTH = "measured depth"
"""The dependency on the depth tool's measurements alone. All tools that have none are equal in it."""
SHARED_DEPENDENCIES = (RECON, *TOOL_KINDS, MEASURED_DEPTH)
"""The dependencies whose keys a run hands to its workers, so that all use one set of answers."""


class Dependencies:
    """A run's tools and stages, and a key for each that changes whenever its results may.

    `options` holds the options that are set, by kind and name. `shared_keys` is where the keys of
    `SHARED_DEPENDENCIES` are looked up, and stored if they are absent.
    """

    def __init__(
        self,
        tools: Mapping[str, Stage],
        options: Mapping[tuple[str, str], Mapping[str, Any]],
        shared_keys: dict[str, str],
    ) -> None:
        self._tools = tools
        self._options = options
        self._shared_keys = shared_keys
        self._stage_keys: dict[str, str] = {}

    def build_stage(self, kind: str, name: str) -> Stage:
        """Build an installed stage with the run's options for it."""
        return installed().build(kind, name, self._options.get((kind, name), {}))

    def key(self, name: str) -> str:
        """Return the key of `RECON`, `MEASURED_DEPTH`, the tool of a KIND, or the stage KIND.NAME.

        Raises InputError if a tool cannot be built. The key of a stage that cannot be built is empty.
        """
        keys = self._shared_keys if name in SHARED_DEPENDENCIES else self._stage_keys
        if name not in keys:
            keys[name] = self._compute_key(name)
        return keys[name]

    def key_of_stage(self, stage: Stage) -> str:
        """Hash a stage's code, options and fingerprint, and those of its delegates."""
        delegates = [self.key(f"{stage.kind}.{name}") for name in stage.delegates]
        return digest([stage, delegates])

    def _compute_key(self, name: str) -> str:
        if name == RECON:
            return digest([recon_version(), library_versions()])
        if name == MEASURED_DEPTH:
            measures = getattr(type(self._tools["depth"]), "measured", None) is not DepthEstimator.measured
            return self.key("depth") if measures else "none"
        if name in TOOL_KINDS:
            return self.key_of_stage(self._tools[name])
        kind, _, stage = name.partition(".")
        try:
            return self.key_of_stage(self.build_stage(kind, stage))
        except InputError:
            return ""
