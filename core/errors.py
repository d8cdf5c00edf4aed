"""Failures that the user can act on. The command line prints each as its message alone, with no traceback."""

import difflib
from collections.abc import Iterable


class ReconError(Exception):
    """The base of recon's own errors. The message is a full sentence that says what is wrong and what to do."""


class InputError(ReconError):
    """The command, an option or an input file is wrong. A stage raises this for what the user must correct."""


class NothingReconstructed(ReconError):
    """The input was valid, but no view could be registered."""


class PluginError(InputError):
    """A plugin broke its contract, for example by returning a malformed Scene."""


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """Build the error for a `name` that is not among the `valid` ones, with the nearest of them as a suggestion."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name, names)
    if nearest:
        return InputError(f"There is no {what} {name!r}. Did you mean {' or '.join(nearest)}?")
    return InputError(f"There is no {what} {name!r}. Choose from: {', '.join(names) or '(none)'}.")
