"""Removing absolute paths, which hold the user's name, from text that may be passed on."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

_WORD_START = r"""(?<![^\s'"(\[=`])"""
_WORD_END = r"(?![\w-])"
# From the root, the home folder, a drive or a network share, up to the last separator.
_ABSOLUTE_FOLDERS = re.compile(_WORD_START + r"(?:~|[A-Za-z]:|\\)?[/\\](?:[^/\\\s]+[/\\])+")


def is_path(value: Any) -> bool:
    """Tell whether a value is a Path, or an absolute path as text."""
    return isinstance(value, Path) or (isinstance(value, str) and Path(value).is_absolute())


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy nested dicts and lists, with `change` applied to everything else in them. Tuples become lists."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, change) for item in value]
    return change(value)


def find_paths(value: Any) -> list[Path]:
    """List the paths in nested dicts and lists."""
    leaves: list[Any] = []
    map_leaves(value, leaves.append)
    return [Path(leaf) for leaf in leaves if is_path(leaf)]


def hide_folders(text: str, places: Iterable[Path] = ()) -> str:
    """Cut each absolute path in a text down to its last name, or to its part from one of `places` on.

    A folder with a space in its name is recognized only if it is in `places` or is the home folder.
    """
    if os.sep not in text:
        return text
    short_names = {str(place): place.name for place in places if place.name}
    short_names[os.path.expanduser("~")] = "~"  # noqa: PTH111  Path.home raises if there is no home folder.
    longest_first = sorted(short_names.keys() - {os.sep}, key=len, reverse=True)
    for place in longest_first:
        replacement = short_names[place].replace("\\", r"\\")
        text = re.sub(_WORD_START + re.escape(place) + _WORD_END, replacement, text)
    return _ABSOLUTE_FOLDERS.sub("", text)
