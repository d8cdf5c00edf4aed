"""Text that several messages and reports share."""

from collections.abc import Sequence

from recon.core import Scene

_MAX_LISTED_NAMES = 5


def list_names(names: Sequence[str]) -> str:
    """Join the first few names with commas, and say how many more there are."""
    listed = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) <= _MAX_LISTED_NAMES:
        return listed
    return f"{listed} and {len(names) - _MAX_LISTED_NAMES:,} more"


def run_notes(scene: Scene) -> list[str]:
    """Return the scene's notes on the run as a whole, and not on one image, in order and without repeats."""
    return list(dict.fromkeys(note.text for note in scene.notes if not note.image))
