"""Print the API reference: `python docs/generate_api.py > docs/api.md`.

It reads the source of the installed package, because Python does not keep the docstring under a field.
"""

import ast
import importlib
import importlib.util
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

PUBLIC = {
    "recon.core": None,
    "recon.pipelines": None,
    "recon.pipelines.testing": None,
    "recon.plugins.common.images": None,
    "recon.plugins.common.descriptors": None,
    "recon.plugins.common.pairs": None,
    "recon.plugins.common.verification": None,
    "recon.plugins.common.tracks": ["build_tracks", "triangulated"],
    "recon.plugins.common.networks.backbone": ["Prediction", "local_model"],
    "recon.plugins.common.networks.framing": ["Canvas"],
    "recon.geometry.poses": None,
}
"""The public API. None stands for a module's `__all__` or, if it has none, for all that it defines without a `_`."""

_HEAD = """\
# API reference

This page is generated from the source by `docs/generate_api.py`. The names in this table are the public API, and all
others may change. [Writing a plugin](plugins.md) shows how they fit together.
"""
_RELATED_HEAD = """\
## Related types

The classes above inherit from these types, or take or return them. Use their fields and methods, but do not import
them, because their modules may change.
"""
_OPAQUE = {"RunContext"}  # only what it has as a Context is public
_PUBLIC_DUNDERS = {"__init__", "__len__", "__getitem__"}
_METHOD_LABELS = {"classmethod": "class method", "staticmethod": "static method", "abstractmethod": "abstract"}
_MAX_SIGNATURE_WIDTH = 100


@dataclass(frozen=True)
class Definition:
    """A class, a function or an assignment in a module's source."""

    module: str
    name: str
    node: ast.stmt
    docstring: str


def build_page() -> str:
    """Return the Markdown of docs/api.md."""
    public = {module: [find_definition(module, name) for name in list_public_names(module)] for module in PUBLIC}
    related = find_related_types([each for definitions in public.values() for each in definitions])

    index = ["| Module | Names |", "|---|---|"]
    sections = []
    for module, definitions in public.items():
        links = ", ".join(f"[`{each.name}`](#{each.name.lower()})" for each in definitions)
        index.append(f"| `{module}` | {links} |")
        sections += [f"## {module}", ast.get_docstring(_parse(module)), *map(format_definition, definitions)]
    blocks = [_HEAD, "\n".join(index), *sections, _RELATED_HEAD, *map(format_definition, related)]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


def list_public_names(module: str) -> list[str]:
    """Return the public names of a module in `PUBLIC`."""
    listed = PUBLIC[module] or getattr(importlib.import_module(module), "__all__", None)
    return listed or [each.name for each in _list_definitions(module, _parse(module)) if _is_public(each.name)]


def find_definition(module: str, name: str) -> Definition | None:
    """Follow a name through recon's imports to its definition. Return None for a name from elsewhere."""
    for definition in _list_definitions(module, _parse(module)):
        if definition.name == name:
            return definition
    for node in ast.walk(_parse(module)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("recon."):
            for alias in node.names:
                if name == (alias.asname or alias.name):
                    return find_definition(node.module, alias.name)
    return None


def find_related_types(public: list[Definition]) -> list[Definition]:
    """Return the classes and aliases that the public definitions mention, directly or through each other."""
    seen = {each.name for each in public} | _OPAQUE
    pending = list(public)
    related = []
    while pending:
        definition = pending.pop()
        for name in set(_list_type_names(definition)) - seen:
            found = find_definition(definition.module, name)
            if found and _is_public(name) and not _is_type_variable(found):
                seen.add(name)
                pending.append(found)
                related.append(found)
    return sorted(related, key=lambda each: each.name)


def format_definition(definition: Definition) -> str:
    """Return a name's section: its declaration, its docstring, and a class's own members."""
    node = definition.node
    members = []
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        declaration = f"class {node.name}({bases})" if bases else f"class {node.name}"
        members = [_format_member(each) for each in _list_members(definition)]
    elif isinstance(node, ast.FunctionDef):
        declaration = f"def {_format_signature(node, wrap=True)}"
    else:
        declaration = ast.unparse(node)
    blocks = [f"### {definition.name}", f"```text\n{declaration}\n```", definition.docstring, "\n".join(members)]
    return "\n\n".join(filter(None, blocks))


def _format_member(member: Definition) -> str:
    node = member.node
    labels = []
    if not isinstance(node, ast.FunctionDef):
        declaration = _format_field(member)
    elif _is_property(node):
        declaration = f"{node.name}: {ast.unparse(node.returns)}"
        labels = ["property"]
    else:
        declaration = _format_signature(node, wrap=False)
        labels = [_METHOD_LABELS[name] for name in map(ast.unparse, node.decorator_list) if name in _METHOD_LABELS]
    line = f"- `{declaration}`"
    if labels:
        line += f" ({', '.join(labels)})"
    if member.docstring:
        line += "<br>\n" + textwrap.indent(member.docstring, "  ")
    return line


def _format_field(member: Definition) -> str:
    """Show a field as it is written, but without the details of a `dataclasses.field` call."""
    value = member.node.value
    if not (isinstance(value, ast.Call) and ast.unparse(value.func) == "field"):
        return ast.unparse(member.node)
    has_default = any(keyword.arg in ("default", "default_factory") for keyword in value.keywords)
    declaration = f"{member.name}: {ast.unparse(member.node.annotation)}"
    return f"{declaration} = ..." if has_default else declaration


def _format_signature(node: ast.FunctionDef, wrap: bool) -> str:
    parameters = [each for each in _list_parameters(node.args) if each not in ("self", "cls")]
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    line = f"{node.name}({', '.join(parameters)}){result}"
    if not wrap or len(line) <= _MAX_SIGNATURE_WIDTH:
        return line
    rows = "".join(f"    {each},\n" for each in parameters)
    return f"{node.name}(\n{rows}){result}"


def _list_parameters(arguments: ast.arguments) -> Iterator[str]:
    positional = arguments.posonlyargs + arguments.args
    no_defaults = [None] * (len(positional) - len(arguments.defaults))
    yield from map(_format_parameter, positional, no_defaults + arguments.defaults)
    if arguments.vararg:
        yield f"*{ast.unparse(arguments.vararg)}"
    elif arguments.kwonlyargs:
        yield "*"
    yield from map(_format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{ast.unparse(arguments.kwarg)}"


def _format_parameter(parameter: ast.arg, default: ast.expr | None) -> str:
    return f"{ast.unparse(parameter)} = {ast.unparse(default)}" if default else ast.unparse(parameter)


@cache
def _parse(module: str) -> ast.Module:
    return ast.parse(Path(importlib.util.find_spec(module).origin).read_bytes())


def _list_definitions(module: str, parent: ast.Module | ast.ClassDef) -> Iterator[Definition]:
    """Yield what a module or a class defines. Of a function with overloads, only the implementation counts."""
    for node, following in zip(parent.body, [*parent.body[1:], None], strict=True):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            if "overload" not in map(ast.unparse, node.decorator_list):
                yield Definition(module, node.name, node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            has_docstring = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            docstring = inspect.cleandoc(following.value.value) if has_docstring else ""
            yield Definition(module, ast.unparse(target), node, docstring)


def _list_members(definition: Definition) -> list[Definition]:
    return [each for each in _list_definitions(definition.module, definition.node) if _is_public(each.name)]


def _list_type_names(definition: Definition) -> Iterator[str]:
    """Yield the names in a definition's bases and annotations."""
    node = definition.node
    if isinstance(node, ast.ClassDef):
        expressions = node.bases
        for member in _list_members(definition):
            yield from _list_type_names(member)
    elif isinstance(node, ast.FunctionDef):
        expressions = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)] + [node.returns]
    elif isinstance(node, ast.AnnAssign):
        expressions = [node.annotation]
    else:
        expressions = [node.value] if isinstance(node.value, ast.Subscript) else []
    for expression in filter(None, expressions):
        yield from (each.id for each in ast.walk(expression) if isinstance(each, ast.Name))


def _is_public(name: str) -> bool:
    return not name.startswith("_") or name in _PUBLIC_DUNDERS


def _is_property(node: ast.FunctionDef) -> bool:
    return any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list)


def _is_type_variable(definition: Definition) -> bool:
    return isinstance(definition.node, ast.Assign) and ast.unparse(definition.node.value).startswith("TypeVar")


if __name__ == "__main__":
    print(build_page(), end="")
