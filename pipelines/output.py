"""The output folder: one run at a time, results that appear whole, and nobody else's files harmed."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from recon.core import InputError
from recon.core.context import WORK_FOLDER
from recon.plugins.common.files import file_digest, write_atomically

_HOLDS_ONLY_OUR_FILES = ("splat",)  # trainers would take a stray .ply in there for the model's points


class OutputFolder:
    """Results are written to a staging folder, and each file or folder at its top is then swapped in."""

    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / WORK_FOLDER
        self.staging, self._retired = self.work / "staging", self.work / "retired"
        self._manifest = self.work / "made.json"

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
            shutil.rmtree(self.staging, ignore_errors=True)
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

    def publish(self) -> list[str]:
        """Move everything staged into place. Returns remarks for the user."""
        staged = {_name(file, self.staging): [_fingerprint(file)] for file in _files(self.staging)}
        self.refuse_foreign(list(staged))
        made, remarks = self._made(), []
        for entry in self.staging.iterdir():
            strays = [file for file in _files(self.path / entry.name) if not self._is_ours(file, made)]
            if strays and entry.name in _HOLDS_ONLY_OUR_FILES:
                aside = next(p for n in itertools.count(1) if not (p := self.path / f"{entry.name}-kept-{n}").exists())
                for file in strays:
                    _move(file, aside / _name(file, self.path / entry.name))
                remarks.append(f"Files in {entry.name}/ that recon did not make were moved to {aside}.")
        # Until the swap is over, either version of a file may be in place.
        self._record({name: [*made.get(name, []), *staged.get(name, [])] for name in made | staged})
        self._retired.mkdir()
        self._swap()
        self._record({name: prints for name, prints in (made | staged).items() if (self.path / name).exists()})
        return remarks

    def _swap(self) -> None:
        """Renames only, so that it needs no space and can be repeated from any point."""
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
        try:
            return json.loads(self._manifest.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def _record(self, made: dict[str, list[str]]) -> None:
        write_atomically(self._manifest, json.dumps(made).encode())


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
