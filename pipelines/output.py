"""The output folder: one run at a time, results that appear whole, and nobody else's files harmed."""

import contextlib
import fnmatch
import itertools
import json
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from recon.core import InputError
from recon.core.context import WORK_FOLDER
from recon.core.files import file_digest, write_atomically

# Trainers take a stray .ply for the model's points, and COLMAP takes its poses from a `frames` file if there is one.
_MISLEADING_STRAYS = ("splat/*", "*/frames.bin", "*/frames.txt", "*/rigs.bin", "*/rigs.txt")


class OutputFolder:
    """Results are written to a staging folder, and each entry (a file or folder at its top) is then swapped in."""

    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / WORK_FOLDER
        self.staging, self._retired = self.work / "staging", self.work / "retired"
        self._outdated = self.work / "outdated"  # an empty file for each entry that the swap is to remove
        self._manifest = self.work / "made.json"  # the digests of each file that recon wrote
        self._models = self.work / "models.json"  # the model that each entry shows

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run, after finishing any swap that a killed run left half done."""
        import filelock

        self.work.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.work / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another run of recon is using {self.path}. Wait for it, or use --out.") from None
        with lock:
            if self._retired.exists():
                self._swap()
            for folder in (self.staging, self._outdated):
                shutil.rmtree(folder, ignore_errors=True)
            self.staging.mkdir()
            try:
                yield
            finally:
                if not self._retired.exists():
                    shutil.rmtree(self.staging, ignore_errors=True)

    def refuse_foreign(self, names: list[str]) -> None:
        """Raise if any of these paths below the folder holds something that recon did not write, or that changed."""
        made = self._made()
        for name in names:
            path = self.path / name
            blockers = [p for p in path.parents if p.is_relative_to(self.path) and p != self.path and not _is_folder(p)]
            for blocker in [path, *blockers]:
                if (blocker.exists() or blocker.is_symlink()) and not self._is_ours(blocker, made):
                    raise InputError(
                        f"{blocker} was not made by recon, or has changed since, so it will not be written over. "
                        "Move it, or choose another folder with --out."
                    )

    def write_now(self, name: str, text: str) -> None:
        """Write a file that is no part of the model, unless someone else's has its name or the disk is full."""
        with contextlib.suppress(InputError, OSError):
            self.refuse_foreign([name])
            write_atomically(self.path / name, text.encode(errors="backslashreplace"))
            self._record(self._made() | {name: [_fingerprint(self.path / name)]})

    def are_ours(self, files: list[Path]) -> bool:
        """Whether some files are just as recon wrote them."""
        made = self._made()
        return all(self._is_ours(file, made) for file in files)

    def is_foreign(self, entry: str) -> bool:
        """Whether the folder's records show that recon wrote nothing in an entry."""
        entries = set(map(_entry_of, self._made()))
        return bool(entries) and entry not in entries

    def publish(self, model: str, spared: Collection[str], former_model: str = "") -> list[str]:
        """Move everything staged into place, and remove what recon wrote of other models. Returns remarks for the user.

        `model` identifies the model that the staged files show, and `former_model` that of entries with none on
        record. The entries named in `spared` stay in any case.
        """
        staged = {_name(file, self.staging): [_fingerprint(file)] for file in _files(self.staging)}
        self.refuse_foreign(list(staged))
        made, entries = self._made(), sorted(entry.name for entry in self.staging.iterdir())
        models = {entry: shown for entry, shown in _read_json(self._models).items() if entry not in entries}
        present = {path.name for path in self.path.iterdir()}
        others = sorted(present.intersection(map(_entry_of, made)) - {*entries, *spared})
        outdated = [entry for entry in others if models.get(entry, former_model) != model]
        remarks = [remark for entry in entries for remark in self._move_misleading_strays(entry, made)]
        remarks += self._mark_outdated(outdated, made)
        # Until the swap is over, either version of a file may be in place.
        self._record({name: [*made.get(name, []), *staged.get(name, [])] for name in made | staged})
        write_atomically(self._models, json.dumps(models).encode())
        self._retired.mkdir()
        self._swap()
        self._record({name: prints for name, prints in (made | staged).items() if (self.path / name).exists()})
        write_atomically(self._models, json.dumps(models | dict.fromkeys(entries, model)).encode())
        return remarks

    def _move_misleading_strays(self, entry: str, made: dict[str, list[str]]) -> list[str]:
        files = {_name(file, self.path): file for file in _files(self.path / entry)}
        misleading = {name for pattern in _MISLEADING_STRAYS for name in fnmatch.filter(files, pattern)}
        strays = [files[name] for name in misleading if not self._is_ours(files[name], made)]
        if not strays:
            return []
        kept = self._place_to_keep(entry)
        for file in strays:
            _move(file, kept / _name(file, self.path / entry))
        return [f"Files in {entry}/ that recon did not make were moved to {kept}."]

    def _mark_outdated(self, entries: list[str], made: dict[str, list[str]]) -> list[str]:
        """Have the swap remove recon's files from some entries. One with an edited file is moved away whole."""
        remarks, removed = [], []
        for entry in entries:
            path = self.path / entry
            files = [file for file in (path, *_files(path)) if _name(file, self.path) in made and file.exists()]
            if path.is_symlink() or not files:
                continue
            if all(self._is_ours(file, made) for file in files):
                self._outdated.mkdir(exist_ok=True)
                (self._outdated / entry).touch()
                removed.append(entry)
            else:
                kept = path.rename(self._place_to_keep(entry))
                remarks.append(f"{entry} showed an earlier model and had been edited, so it was moved to {kept}.")
        if removed:
            remarks.append(f"Removed, as of an earlier model: {', '.join(removed)}. `recon export` writes them anew.")
        return remarks

    def _place_to_keep(self, entry: str) -> Path:
        name = Path(entry)
        places = (self.path / f"{name.stem}-kept-{number}{name.suffix}" for number in itertools.count(1))
        return next(place for place in places if not place.exists())

    def _swap(self) -> None:
        """Renames only, so that it needs no space and can be repeated from any point."""
        for marker in sorted(self._outdated.glob("*")):
            with contextlib.suppress(FileNotFoundError):
                (self.path / marker.name).rename(self._retired / marker.name)
            marker.unlink()
        for entry in sorted(self.staging.iterdir()):
            target = self.path / entry.name
            if target.is_dir():
                target.rename(self._retired / entry.name)
            entry.replace(target)
        made = self._made()
        for file in _files(self._retired):
            if _fingerprint(file) not in made.get(_name(file, self._retired), []):
                _move(file, self.path / _name(file, self._retired))
        shutil.rmtree(self._retired)

    def _is_ours(self, path: Path, made: dict[str, list[str]]) -> bool:
        return _name(path, self.path) in made and _fingerprint(path) in made[_name(path, self.path)]

    def _made(self) -> dict[str, list[str]]:
        return _read_json(self._manifest)

    def _record(self, made: dict[str, list[str]]) -> None:
        write_atomically(self._manifest, json.dumps(made).encode())


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _entry_of(name: str) -> str:
    return name.partition("/")[0]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if not _is_folder(path)] if folder.is_dir() else []


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _fingerprint(path: Path) -> str:
    return file_digest(path) if path.is_file() and not path.is_symlink() else "not a plain file"


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
