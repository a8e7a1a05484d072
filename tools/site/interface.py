"""The public interface with its docstrings: names and members, commands and flags."""

import ast
import functools
import importlib
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import typer

import ortkit
from ortkit.cli.app import app

# `ortkit.compat` and `ortkit.capi.enums` are left out: they have another project's names, which
# its own documentation explains.
PACKAGES = (
    *("ortkit", "ortkit.analysis", "ortkit.rewrite", "ortkit.scoring", "ortkit.capi"),
    *("ortkit.contrib", "ortkit.contrib.math", "ortkit.contrib.text", "ortkit.contrib.tokenizers"),
)
# Their constructors take private objects: a program gets them from another call.
NOT_CONSTRUCTED = {
    *("Allocator", "Api", "Batcher", "Binding", "Function"),
    *("Op", "OpContext", "Runtime", "SparseTensor", "Stateful"),
}
# The fast path of `Session.run`, which a Function only happens to inherit.
NOT_PUBLIC = {"Function.by_name"}


@dataclass
class Entry:
    name: str
    kind: str
    """"class", "function" or "value". A property and a field are values."""
    doc: str
    parameters: list[str] | None = None
    """As the source has them, for what is called."""
    type: str = ""
    """Of a value, or of what a function returns."""
    default: str = ""
    is_async: bool = False
    bases: list[str] = field(default_factory=list)
    members: list["Entry"] = field(default_factory=list)
    module: str = ""
    """The private one that defines it."""


def entries(package: str) -> Iterator[Entry]:
    """Each name that a package exports."""
    module = importlib.import_module(package)
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            continue
        home, statements = _definition(name, value, package)
        entry = _read(statements)[name]
        entry.module = home
        if isinstance(value, type):
            _complete_class(entry, value)
        elif isinstance(value, ortkit.Op):
            entry.kind, entry.parameters, entry.type = "value", None, "Op"
        yield entry


def _definition(name: str, value: object, package: str) -> tuple[str, list[ast.stmt]]:
    """The module whose source defines a name. `__module__` tells only the public package."""
    ours = [each for each in sys.modules if each.startswith("ortkit.")]
    for home in sorted(ours, key=lambda each: (each != package, each)):
        module = sys.modules[home]
        has_it = home == package or vars(module).get(name, ...) is value
        if has_it and name in _names(module.__file__):
            return home, _statements(module.__file__)
    raise LookupError(f"No module of ortkit defines {name}.")


@functools.cache
def _names(file: str) -> set[str]:
    return set(_read(_statements(file)))


@functools.cache
def _statements(file: str) -> list[ast.stmt]:
    found = []
    for each in ast.parse(Path(file).read_text("utf-8")).body:
        found += each.body if isinstance(each, ast.If) else [each]
    return found


def _read(statements: list[ast.stmt]) -> dict[str, Entry]:
    """What a module or a class defines. The string after an assignment is its docstring."""
    found = {}
    for node, following in itertools.pairwise([*statements, None]):
        match node:
            case ast.ClassDef(name=name):
                found[name] = Entry(name, "class", ast.get_docstring(node) or "")
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                decorators = " ".join(map(ast.unparse, node.decorator_list))
                if ".setter" not in decorators and "overload" not in decorators:
                    found[name] = _function(node, "property" in decorators)
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
                if name := re.fullmatch(r"(?:self\.)?(\w+)", ast.unparse(target)):
                    found[name[1]] = _value(name[1], node, following)
    return found


def _function(node: ast.FunctionDef | ast.AsyncFunctionDef, is_property: bool) -> Entry:
    doc, returns = ast.get_docstring(node) or "", _text(node.returns)
    if is_property:
        return Entry(node.name, "value", doc, type=returns)
    given = node.args

    def shown(parameter: ast.arg, default: ast.expr | None = None) -> str:
        kind = _text(parameter.annotation)
        text = parameter.arg + (f": {kind}" if kind not in ("", "Any") else "")
        return text + (f"{' = ' if ':' in text else '='}{_text(default, False)}" if default else "")

    places = given.posonlyargs + given.args
    defaults = [None] * (len(places) - len(given.defaults)) + given.defaults
    parameters = list(map(shown, places, defaults))
    if given.posonlyargs:
        parameters.insert(len(given.posonlyargs), "/")
    if given.vararg or given.kwonlyargs:
        parameters.append(f"*{shown(given.vararg) if given.vararg else ''}")
    parameters += map(shown, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        parameters.append(f"**{given.kwarg.arg}")
    parameters = [each for each in parameters if each not in ("self", "cls")]
    is_async = isinstance(node, ast.AsyncFunctionDef)
    return Entry(node.name, "function", doc, parameters, returns, is_async=is_async)


def _value(name: str, node: ast.Assign | ast.AnnAssign, following: ast.stmt | None) -> Entry:
    match following:
        case ast.Expr(ast.Constant(str(text))):
            doc = inspect.cleandoc(text)
        case _:
            doc = ""
    match node.value:
        case ast.Call(ast.Name("option"), [default, *_]):
            pass
        case ast.Call(ast.Name("field"), keywords=keywords):
            default = next((each.value for each in keywords if each.arg == "default"), None)
        case default:
            pass
    kind = _text(getattr(node, "annotation", None))
    if kind == "TypeAlias":
        return Entry(name, "value", doc, type=_text(default))
    plain = isinstance(default, ast.Constant | ast.Tuple | ast.UnaryOp)
    return Entry(name, "value", doc, type=kind, default=_text(default, False) if plain else "")


def _text(node: ast.expr | None, is_type: bool = True) -> str:
    if node is None:
        return ""
    if is_type and isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ast.unparse(node).replace("ortkit.", "")


def _complete_class(entry: Entry, kind: type) -> None:
    """Add its members, with those of its private bases. A public base has its own entry."""
    exported = [each for each in kind.__mro__[1:] if _is_exported(each)]
    builtin = [each for each in kind.__bases__ if each.__module__ == "builtins"]
    direct = [each for each in kind.__bases__ if each in exported or each in builtin]
    entry.bases = [each.__name__ for each in direct if each not in (object, tuple)]
    found: dict[str, Entry] = {}
    for base in kind.__mro__:
        if base.__module__.startswith("ortkit") and not any(issubclass(e, base) for e in exported):
            found |= {name: each for name, each in _members(base).items() if name not in found}
    if kind.__name__ not in NOT_CONSTRUCTED and "__init__" in found:
        entry.parameters = found["__init__"].parameters
    entry.members = [
        member
        for name, member in found.items()
        if name[0] != "_"
        and f"{entry.name}.{name}" not in NOT_PUBLIC
        # An override with nothing of its own to say.
        and (member.doc or not any(hasattr(base, name) for base in exported))
    ]


def _is_exported(kind: type) -> bool:
    return kind.__module__ in PACKAGES and kind.__name__ in sys.modules[kind.__module__].__all__


def _members(kind: type) -> dict[str, Entry]:
    if kind.__module__.startswith("ortkit._native"):
        return {}
    _, statements = _definition(kind.__name__, kind, "")
    body = next(each.body for each in statements if getattr(each, "name", "") == kind.__name__)
    constructor = next((each.body for each in body if getattr(each, "name", "") == "__init__"), [])
    assigned = [each for each in constructor if re.match(r"self\.|['\"]", ast.unparse(each))]
    return _read(assigned) | _read(body)


def commands(path: str = "ortkit", command=None) -> Iterator[tuple[str, object]]:
    """Each command as it is typed, with typer's description of it."""
    command = command or typer.main.get_command(app)
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", each)


def unexplained() -> list[str]:
    """The public names, members, commands and flags that have no docstring or help."""
    missing = []
    for package in PACKAGES:
        for entry in entries(package):
            missing += [f"{package}.{entry.name}"] * (not entry.doc)
            missing += [f"{package}.{entry.name}.{m.name}" for m in entry.members if not m.doc]
    for path, command in commands():
        missing += [path] * (not command.help)
        missing += [f"{path} {each.opts[0]}" for each in command.params if not each.help]
    return missing
