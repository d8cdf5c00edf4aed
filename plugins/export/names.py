"""Image names that every downstream tool accepts."""

import json
import re
import unicodedata
from pathlib import Path, PurePosixPath


def safe_stems(names: list[str]) -> list[str]:
    """Names without folders, spaces, accents or dots, distinct even where letter case is ignored."""
    taken: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKD", str(PurePosixPath(name).with_suffix(""))).encode("ascii", "ignore")
        stem = unique = re.sub(r"[^A-Za-z0-9-]+", "_", plain.decode()).strip("_-")[-100:] or "image"
        count = len(taken)
        while unique.lower() in taken:
            unique, count = f"{stem}_{count}", count + 1
        taken[unique.lower()] = unique
    return list(taken.values())


def write_names(folder: Path, names: list[str], originals: list[str]) -> None:
    """Record beside an export's folder which original each of its images stands for."""
    mapping = dict(zip(names, originals, strict=True))
    folder.with_name(f"{folder.name}-names.json").write_text(json.dumps(mapping, indent=1))
