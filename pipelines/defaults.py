"""The contents of `defaults.toml`, which names the plugins that a run falls back on."""

import tomllib
from pathlib import Path

DEFAULTS_FILE = Path(__file__).with_name("defaults.toml")
"""It lies among the pipelines' files, but is not one of them."""

_defaults = tomllib.loads(DEFAULTS_FILE.read_text("utf-8"))

DEFAULT_TOOLS: dict[str, str] = _defaults["tools"]
"""The name of the default tool of each kind."""
DEFAULT_STEPS: dict[str, str] = _defaults["steps"]
"""The name of the default step, for each kind that is added to a pipeline without one."""
PATH_OPTIONS: dict[str, str] = _defaults["path_options"]
"""The KIND.NAME.OPTION that each of the arguments `start` and `depth` of `run` stands for."""
ALWAYS_KEPT: list[str] = _defaults["kept_entries"]["always"]
"""The entries of an output folder that are never removed as outdated."""
KEPT_BY_EXPORTS: list[str] = _defaults["kept_entries"]["by_exports"]
"""The entries that a later export does not remove, even if it is of an edited model."""
