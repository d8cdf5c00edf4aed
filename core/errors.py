"""Failures that the user can act on. The command line prints each as its message alone."""

import difflib
from collections.abc import Iterable


class ReconError(Exception):
    """The base of recon's own errors."""


class InputError(ReconError):
    """Bad usage or bad input."""


class NothingReconstructed(ReconError):
    """The input was sound, but no model came of it."""


class PluginError(InputError):
    """A plugin broke its contract."""


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest that do."""
    names = sorted(valid)
    if nearest := difflib.get_close_matches(name, names):
        return InputError(f"There is no {what} {name!r}. Did you mean {' or '.join(nearest)}?")
    return InputError(f"There is no {what} {name!r}. Choose from: {', '.join(names) or '(none)'}.")
