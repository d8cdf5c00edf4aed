"""Phrases that several messages share."""

from collections.abc import Sequence

_MAX_NAMES = 5


def list_names(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    listed = ", ".join(names[:_MAX_NAMES])
    return f"{listed} and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else listed
