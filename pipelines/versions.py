"""Which code a result came from, for the cache's keys."""

import ast
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

_LIBRARIES = (
    "recon-sfm", "numpy", "scipy", "numba", "opencv-python-headless", "pillow", "pillow-heif", "av", "poselib",
    "pycolmap", "pyceres", "torch", "triton", "kornia", "transformers",
)  # fmt: skip
_LAYERS = ("geometry", "core", "plugins", "pipelines")


@cache
def library_versions() -> dict[str, str]:
    """The versions of recon and of those libraries that shape its results and are installed."""
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


@cache
def recon_version() -> str:
    """A digest of recon's own source."""
    root = Path(__file__).parents[1]
    return _hash(file.read_bytes() for layer in _LAYERS for file in _source_files(root / layer))


def code_version(definition: Any) -> str:
    """A digest of the name of a class or a function and, if it is a plugin's, of all the code that it can import."""
    module = definition.__module__
    name = f"{module}.{definition.__qualname__}"
    if module.startswith(tuple(f"recon.{layer}." for layer in _LAYERS)):
        return name
    return _plugin_version(definition, name)


@cache
def _plugin_version(definition: Any, name: str) -> str:
    """Read once for each definition, and so again if its module is reloaded."""
    return _hash([name.encode(), *_plugin_code(definition.__module__)])


def _plugin_code(module: str) -> list[bytes]:
    """The source of a module's whole package, and of the packages that it imports, directly or not.

    Imports are read from the source, because plugins import heavy libraries inside their methods. An installed
    library stands for itself by its RECORD file, which holds a hash of each of its files.
    """
    package = module.partition(".")[0]
    pending = [] if package == "recon" else _locate(package)
    if file := getattr(sys.modules.get(module), "__file__", None):
        pending.append(Path(file).parent if "." in module else Path(file))
    seen, sources, records = {package, "recon", *sys.stdlib_module_names}, dict[Path, bytes](), []
    while pending:
        for path in set(_source_files(pending.pop())) - sources.keys():
            sources[path] = path.read_bytes()
            for name in _imported_packages(sources[path]) - seen:
                seen.add(name)
                places = _locate(name)
                if installed := _installed_records(name, places):
                    records += installed
                else:
                    pending += places
    return [*(sources[path] for path in sorted(sources)), *sorted(records)]


def _locate(package: str) -> list[Path]:
    """The folders of a top-level package, or the file of a module, without importing it."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a script, which has no spec
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return list(map(Path, spec.submodule_search_locations))
    return [Path(spec.origin)] if spec.origin else []


def _source_files(place: Path) -> list[Path]:
    return [place] if place.is_file() else sorted(file for file in place.rglob("*.py") if file.is_file())


def _imported_packages(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # a compiled module, or a file that nothing can import
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


def _installed_records(package: str, places: list[Path]) -> list[bytes]:
    """The RECORD files of the distributions that put a package at these places. An editable install has none."""
    folders = {place.parent for place in places}
    distributions = map(importlib.metadata.distribution, _distribution_names().get(package, []))
    records = [each.read_text("RECORD") for each in distributions if Path(str(each.locate_file(""))) in folders]
    return [record.encode() for record in records if record]


_distribution_names = cache(importlib.metadata.packages_distributions)


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
