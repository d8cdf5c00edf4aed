"""The output folder: one run at a time, results that appear whole, and no file of the user's overwritten."""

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

# Files that must not stay beside a new model unless recon wrote them. Splat trainers take a stray .ply for the model's
# points, and COLMAP takes its poses from a `frames` file if there is one.
_MISLEADING_PATTERNS = ("splat/*", "*/frames.bin", "*/frames.txt", "*/rigs.bin", "*/rigs.txt")

_Manifest = dict[str, list[str]]
"""Each file that recon wrote, by its path below the output folder, with the digests that it may have."""


class OutputFolder:
    """Publishes results: they are written to a staging folder, and then each entry is swapped in by renaming.

    An entry is a file or folder at the top of the output folder, such as `sparse`. A manifest of digests tells recon's
    own files from those that the user has added or edited.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / WORK_FOLDER
        self.staging = self.work / "staging"
        self._retired = self.work / "retired"  # the replaced entries; it exists only during a swap
        self._outdated = self.work / "outdated"  # an empty file for each entry that the swap is to remove
        self._manifest_file = self.work / "made.json"
        self._models_file = self.work / "models.json"  # the digest of the model that each entry was exported from

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for one run, finish any swap that a killed run left half done, and clear the staging area."""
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
                if not self._retired.exists():  # an unfinished swap still needs what is staged
                    shutil.rmtree(self.staging, ignore_errors=True)

    def refuse_foreign(self, names: list[str]) -> None:
        """Raise InputError if writing these paths below the folder would replace a file that is not recon's own."""
        manifest = self._read_manifest()
        for name in names:
            target = self.path / name
            parents = [parent for parent in target.parents if self.path in parent.parents]
            blocking_parents = [parent for parent in parents if not _is_real_folder(parent)]
            for path in [target, *blocking_parents]:
                if (path.exists() or path.is_symlink()) and not self._is_unchanged(path, manifest):
                    raise InputError(
                        f"{path} was not made by recon, or has changed since, so it will not be written over. "
                        "Move it, or choose another folder with --out."
                    )

    def write_now(self, name: str, text: str) -> None:
        """Write a file such as the log without staging it. Do nothing if its name is taken or the disk is full."""
        with contextlib.suppress(InputError, OSError):
            self.refuse_foreign([name])
            write_atomically(self.path / name, text.encode(errors="backslashreplace"))
            manifest = self._read_manifest()
            manifest[name] = [_fingerprint(self.path / name)]
            _write_json(self._manifest_file, manifest)

    def are_unchanged(self, files: list[Path]) -> bool:
        """Whether recon wrote all of these files, and none has changed since."""
        manifest = self._read_manifest()
        return all(self._is_unchanged(file, manifest) for file in files)

    def is_foreign(self, entry: str) -> bool:
        """Whether the folder has a manifest, and that lists no file in `entry`."""
        entries = _entries_of(self._read_manifest())
        return bool(entries) and entry not in entries

    def publish(self, model: str, spared: Collection[str], former_model: str = "") -> list[str]:
        """Move everything staged into place, remove recon's exports of other models, and return remarks for the user.

        `model` is a digest of the model that the staged files were exported from. `former_model` is assumed for entries
        that have none on record. The entries named in `spared` are never removed.
        """
        staged = {_relative_name(file, self.staging): [_fingerprint(file)] for file in _list_files(self.staging)}
        self.refuse_foreign(list(staged))
        manifest = self._read_manifest()
        new_entries = sorted(entry.name for entry in self.staging.iterdir())
        entry_models = _read_json(self._models_file)
        for entry in new_entries:
            entry_models.pop(entry, None)

        present = {path.name for path in self.path.iterdir()}
        removable = (present & _entries_of(manifest)) - {*new_entries, *spared}
        outdated = [entry for entry in sorted(removable) if entry_models.get(entry, former_model) != model]
        remarks = []
        for entry in new_entries:
            remarks += self._move_misleading_files(entry, manifest)
        remarks += self._mark_outdated(outdated, manifest)

        # Until the swap is over, either version of a file may be in place.
        either_version = {name: manifest.get(name, []) + staged.get(name, []) for name in manifest | staged}
        _write_json(self._manifest_file, either_version)
        _write_json(self._models_file, entry_models)
        self._retired.mkdir()
        self._swap()

        manifest = {name: digests for name, digests in (manifest | staged).items() if (self.path / name).exists()}
        _write_json(self._manifest_file, manifest)
        _write_json(self._models_file, entry_models | dict.fromkeys(new_entries, model))
        return remarks

    def _move_misleading_files(self, entry: str, manifest: _Manifest) -> list[str]:
        """Move out of an entry those of the user's files that other tools would read as part of the new model."""
        files = {_relative_name(file, self.path): file for file in _list_files(self.path / entry)}
        names = {name for pattern in _MISLEADING_PATTERNS for name in fnmatch.filter(files, pattern)}
        misleading = [files[name] for name in names if not self._is_unchanged(files[name], manifest)]
        if not misleading:
            return []
        backup = self._find_backup_path(entry)
        for file in misleading:
            _move(file, backup / file.relative_to(self.path / entry))
        return [f"Files in {entry}/ that recon did not make were moved to {backup}."]

    def _mark_outdated(self, entries: list[str], manifest: _Manifest) -> list[str]:
        """Mark entries for the swap to remove recon's files from. An entry with an edited file is moved away whole."""
        remarks = []
        marked = []
        for entry in entries:
            path = self.path / entry
            contents = [path, *_list_files(path)]
            written = [file for file in contents if _relative_name(file, self.path) in manifest and file.exists()]
            if path.is_symlink() or not written:
                continue
            if all(self._is_unchanged(file, manifest) for file in written):
                self._outdated.mkdir(exist_ok=True)
                (self._outdated / entry).touch()
                marked.append(entry)
            else:
                backup = path.rename(self._find_backup_path(entry))
                remarks.append(f"{entry} showed an earlier model and had been edited, so it was moved to {backup}.")
        if marked:
            remarks.append(
                f"Removed the exports of an earlier model: {', '.join(marked)}. `recon export` writes them again."
            )
        return remarks

    def _find_backup_path(self, entry: str) -> Path:
        """The first of ENTRY-kept-1, ENTRY-kept-2 and so on that is free."""
        name = Path(entry)
        paths = (self.path / f"{name.stem}-kept-{number}{name.suffix}" for number in itertools.count(1))
        return next(path for path in paths if not path.exists())

    def _swap(self) -> None:
        """Put the staged entries in place. It only renames, so it needs no space and can be repeated from any point."""
        self._retire_outdated_entries()
        self._move_staged_entries_in()
        self._restore_users_files()
        shutil.rmtree(self._retired)

    def _retire_outdated_entries(self) -> None:
        for marker in sorted(self._outdated.glob("*")):
            with contextlib.suppress(FileNotFoundError):
                (self.path / marker.name).rename(self._retired / marker.name)
            marker.unlink()

    def _move_staged_entries_in(self) -> None:
        for entry in sorted(self.staging.iterdir()):
            target = self.path / entry.name
            if target.is_dir():
                target.rename(self._retired / entry.name)
            entry.replace(target)

    def _restore_users_files(self) -> None:
        manifest = self._read_manifest()
        for file in _list_files(self._retired):
            name = _relative_name(file, self._retired)
            if _fingerprint(file) not in manifest.get(name, []):
                _move(file, self.path / name)

    def _is_unchanged(self, path: Path, manifest: _Manifest) -> bool:
        name = _relative_name(path, self.path)
        return name in manifest and _fingerprint(path) in manifest[name]

    def _read_manifest(self) -> _Manifest:
        return _read_json(self._manifest_file)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content).encode())


def _entries_of(manifest: _Manifest) -> set[str]:
    return {name.partition("/")[0] for name in manifest}


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _list_files(folder: Path) -> list[Path]:
    """Everything below a folder except real folders, so links too."""
    if not folder.is_dir():
        return []
    return [path for path in folder.rglob("*") if not _is_real_folder(path)]


def _relative_name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _fingerprint(path: Path) -> str:
    return file_digest(path) if path.is_file() and not path.is_symlink() else "not a plain file"


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
