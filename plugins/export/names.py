"""Image names that every downstream tool accepts."""

import json
import re
import unicodedata
from pathlib import Path, PurePosixPath

_MAX_STEM_CHARACTERS = 100  # well inside any file system's limit; the end of a name is kept


def make_safe_stems(names: list[str]) -> list[str]:
    """Return a stem for each file name, with no folder, space, accent or dot, and distinct even if case is ignored."""
    stems: list[str] = []
    taken = set()
    for name in names:
        stem = base = _to_ascii_stem(name)
        number = len(stems)
        while stem.lower() in taken:
            stem = f"{base}_{number}"
            number += 1
        taken.add(stem.lower())
        stems.append(stem)
    return stems


def write_name_map(folder: Path, names: list[str], originals: list[str]) -> None:
    """Write FOLDER-names.json beside an export's folder, which maps its images' names to the original ones."""
    mapping = dict(zip(names, originals, strict=True))
    folder.with_name(f"{folder.name}-names.json").write_text(json.dumps(mapping, indent=1))


def _to_ascii_stem(name: str) -> str:
    without_extension = str(PurePosixPath(name).with_suffix(""))
    without_accents = unicodedata.normalize("NFKD", without_extension).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", without_accents).strip("_-")
    return stem[-_MAX_STEM_CHARACTERS:] or "image"
