"""Keeping the owner's folders, and so their user name, out of text that may be passed on."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

_WORD_START = r"""(?<![^\s'"(\[=`])"""
_FOLDERS = re.compile(_WORD_START + r"(?:~|[A-Za-z]:|\\)?[/\\](?:[^/\\\s]+[/\\])+")


def is_path(value: Any) -> bool:
    """Whether a value is a Path, or an absolute path as text."""
    return isinstance(value, Path) or (isinstance(value, str) and Path(value).is_absolute())


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested dicts and lists, with `change` applied to everything else in them."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, change) for item in value]
    return change(value)


def find_paths(value: Any) -> list[Path]:
    """The paths in nested dicts and lists."""
    leaves: list[Any] = []
    map_leaves(value, leaves.append)
    return [Path(leaf) for leaf in leaves if is_path(leaf)]


def hide_folders(text: str, places: Iterable[Path] = ()) -> str:
    """Text with each absolute path cut down to its last name, or to its part from one of `places` on.

    Only `places` and the home folder are recognized where they have a space in them.
    """
    if os.sep not in text:
        return text
    names = {str(place): place.name for place in places if place.name} | {os.path.expanduser("~"): "~"}  # noqa: PTH111
    for place in sorted(names.keys() - {os.sep}, key=len, reverse=True):
        shown = names[place].replace("\\", r"\\")
        text = re.sub(_WORD_START + re.escape(place) + r"(?![\w-])", shown, text)
    return _FOLDERS.sub("", text)
