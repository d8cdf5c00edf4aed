"""Identifying the code that a result came from, so that the cache notices when it changes."""

import ast
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import sys
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

_LIBRARIES = (
    "recon-sfm", "numpy", "scipy", "numba", "opencv-python-headless", "pillow", "pillow-heif", "av", "poselib",
    "pycolmap", "pyceres", "torch", "triton", "kornia", "transformers",
)  # fmt: skip
_LAYERS = ("geometry", "core", "plugins", "pipelines")  # the packages of recon that shape its results
_LAYER_PREFIXES = tuple(f"recon.{layer}." for layer in _LAYERS)

_PARSING = threading.Lock()  # in CPython 3.11, two threads that parse at once can raise SystemError

_distributions_by_package = cache(importlib.metadata.packages_distributions)


@cache
def library_versions() -> dict[str, str]:
    """Return the version of recon, and of each installed library that shapes its results, by name."""
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


@cache
def recon_version() -> str:
    """Hash recon's own source."""
    root = Path(__file__).parents[1]
    return _hash(file.read_bytes() for layer in _LAYERS for file in _list_source_files(root / layer))


def code_version(definition: Any) -> str:
    """Return text that identifies a class or a function, together with its code.

    For recon's own that is the name, since `recon_version` covers the code. For a plugin's it is a hash of the name and
    of all the code that it can import.
    """
    name = f"{definition.__module__}.{definition.__qualname__}"
    if definition.__module__.startswith(_LAYER_PREFIXES):
        return name
    return _hash_plugin(definition, name)


@cache
def _hash_plugin(definition: Any, name: str) -> str:
    """Cached by the definition, so that the code is read again if its module is reloaded."""
    return _hash([name.encode(), *_read_plugin_code(definition.__module__)])


def _read_plugin_code(module: str) -> list[bytes]:
    """Read the source of a module's whole package, and of the packages that it imports, directly or not.

    Imports are found in the source, because plugins import heavy libraries inside their methods. An installed library
    is represented by its RECORD file, which holds a hash of each of its files.
    """
    package = module.partition(".")[0]
    pending = [] if package == "recon" else _locate_package(package)
    file = getattr(sys.modules.get(module), "__file__", None)
    if file:
        pending.append(Path(file).parent if "." in module else Path(file))
    seen_packages = {package, "recon", *sys.stdlib_module_names}
    sources: dict[Path, bytes] = {}
    records: list[bytes] = []
    while pending:
        files = _list_source_files(pending.pop())
        for path in set(files) - sources.keys():
            sources[path] = path.read_bytes()
            for imported in _find_imports(sources[path]) - seen_packages:
                seen_packages.add(imported)
                locations = _locate_package(imported)
                installed = _read_records(imported, locations)
                if installed:
                    records += installed
                else:
                    pending += locations
    return [sources[path] for path in sorted(sources)] + sorted(records)


def _locate_package(package: str) -> list[Path]:
    """The folders of a top-level package, or the file of a module, without importing it."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a script, which has no spec
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.origin else []


def _list_source_files(location: Path) -> list[Path]:
    if location.is_file():
        return [location]
    return sorted(file for file in location.rglob("*.py") if file.is_file())


def _find_imports(source: bytes) -> set[str]:
    """The top-level packages that a source file imports by their absolute names."""
    try:
        with _PARSING:
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled module, or a file that nothing can import
        return set()
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def _read_records(package: str, locations: list[Path]) -> list[bytes]:
    """The RECORD files of the distributions that put a package at these locations. An editable install has none."""
    site_folders = {location.parent for location in locations}
    records = []
    for name in _distributions_by_package().get(package, []):
        distribution = importlib.metadata.distribution(name)
        if Path(str(distribution.locate_file(""))) in site_folders:
            records.append(distribution.read_text("RECORD"))
    return [record.encode() for record in records if record]


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
