"""The public interface as a flat list, and what in a later list would break a program."""

import dataclasses
import enum
import importlib
import inspect
import typing
from unittest import mock

import typer
from released.releases import OFFICIAL, OFFICIAL_STATE, exported

import ortkit
import ortkit.cli

# Their constructors take private objects: a program gets them from a session or a runtime.
_NOT_CONSTRUCTED = {"Allocator", "Binding", "Function", "OpContext", "Runtime", "Stateful"}
# The fast path of `Session.run`, which a Function only happens to inherit.
_NOT_PUBLIC = {"ortkit.Function.by_name"}
_PROTOCOLS = {
    f"__{name}__"
    for name in (
        *("call", "enter", "exit", "len", "iter", "getitem", "get", "bool", "array", "dlpack"),
        *("dlpack_device", "cuda_array_interface", "instancecheck", "mro_entries"),
    )
}


def listing(instances, model):
    """`instances` show the attributes that a constructor sets. `model` is any model's path."""
    names, found = exported(), {}
    classes = {value: name for name, value in reversed(names.items()) if isinstance(value, type)}
    for name, value in names.items():
        if isinstance(value, type):
            found[name] = _class(name, value, classes)
            own = [each for each in instances if type(each) is value]
            found |= {f"{name}.{member}": entry for member, entry in _members(value, own)}
        elif name.endswith(".OPS"):
            found[name] = {"holds": [f"{op.domain}:{op.name}" for op in value]}
        else:
            found[name] = parameters_of(value) if inspect.isfunction(value) else {}
    found |= _official_paths(names) | _keywords(model) | dict(_commands("ortkit", root_command()))
    return {name: entry for name, entry in found.items() if name not in _NOT_PUBLIC}


def _is_ours(kind):
    return kind.__module__.startswith("ortkit")


def _class(name, kind, classes):
    foreign = (each for each in kind.__mro__[1:-1] if each.__module__ in ("builtins", "enum"))
    bases = [classes[each] for each in kind.__mro__[1:] if each in classes]
    entry = {"bases": bases + [each.__name__ for each in foreign if each.__name__ != "ReprEnum"]}
    if dataclasses.is_dataclass(kind):
        entry["fields"] = [each.name for each in dataclasses.fields(kind) if each.name[0] != "_"]
    if issubclass(kind, tuple):
        entry["unpacks as"] = list(kind._fields)
    if not issubclass(kind, Exception | enum.Enum) and kind.__name__ not in _NOT_CONSTRUCTED:
        entry |= parameters_of(kind)
    return entry


def _members(kind, instances):
    if issubclass(kind, enum.Enum):
        yield from ((name, {"value": each.value}) for name, each in kind.__members__.items())
        return
    declared = {name for base in filter(_is_ours, kind.__mro__) for name in vars(base)}
    assigned = {name for each in instances for name in dir(each)} - set(dir(kind))
    fields = {*getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "_fields", ())}
    for name in sorted(declared | assigned | fields):
        if name.startswith("_") and name not in _PROTOCOLS:
            continue
        member = inspect.getattr_static(kind, name, None)
        if isinstance(member, staticmethod | classmethod):
            yield name, {"on the class": True} | parameters_of(getattr(kind, name))
        elif inspect.isfunction(member) and name != "__exit__":
            yield name, parameters_of(member.__get__(object()))
        elif isinstance(member, property):
            yield name, {"settable": True} if member.fset else {}
        elif hasattr(member, "__set__") and _is_ours(type(member)):
            yield name, {"settable": True, "value": _shown(getattr(kind, name))}
        elif issubclass(kind, Exception) and name == "code":
            yield name, {"value": member}
        else:
            yield name, {}


def parameters_of(function):
    """Its parameters as Python writes them, with `/` and `*`."""
    factories = {
        field.name: field.default_factory
        for field in getattr(function, "__dataclass_fields__", {}).values()
    }
    shown, last = [], None
    for each in inspect.signature(function).parameters.values():
        if last == each.POSITIONAL_ONLY != each.kind:
            shown.append("/")
        if each.kind == each.KEYWORD_ONLY and last not in (each.kind, each.VAR_POSITIONAL):
            shown.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = factories[each.name]() if repr(each.default) == "<factory>" else each.default
        shown.append(stars + each.name + ("" if default is each.empty else f"={_shown(default)}"))
        last = each.kind
    shown += ["/"] * (last == inspect.Parameter.POSITIONAL_ONLY)
    return {"takes": shown} | ({"async": True} if inspect.iscoroutinefunction(function) else {})


def _shown(value):
    if dataclasses.is_dataclass(value) and value == type(value)():
        return f"{type(value).__name__}()"
    return f"{type(value).__name__}.{value.name}" if isinstance(value, enum.Enum) else repr(value)


def _official_paths(names):
    """The same objects again, where the official package has them too."""
    short = [name.rpartition(".")[2] for name in names if name.startswith("ortkit.compat.")]
    short += ["Session", "check_and_normalize_provider_args", "quantize_matmul_4bits"]
    delegating = [
        f"{OFFICIAL}.{each}" for each in ("_pybind_state", "onnxruntime_inference_collection")
    ]
    asked = dict.fromkeys([OFFICIAL_STATE, *delegating], short)
    asked["ortkit.compat"] = ["capi", "version", "__version__"]
    asked[f"{OFFICIAL}.build_and_package_info"] = ["package_name", "__version__"]
    return {
        path: {"holds": [name for name in wanted if hasattr(importlib.import_module(path), name)]}
        for path, wanted in asked.items()
    }


def _keywords(model):
    """Those that stand behind `**keywords`, each shown to be taken."""
    calls = {
        "Session": (ortkit.SessionOptions, lambda **given: ortkit.Session(model, **given).options),
        "SessionOptions": (ortkit.SessionOptions, ortkit.SessionOptions),
        "RunOptions": (ortkit.RunOptions, ortkit.RunOptions),
    }
    found = {}
    for name, (options, call) in calls.items():
        defaults = call()
        for keyword in (field.name for field in dataclasses.fields(options)):
            default = getattr(defaults, keyword)
            assert call(**{keyword: default}) == defaults
            found[f"ortkit.{name}({keyword}=)"] = {"default": _shown(default)}
    return found


def root_command():
    """What the entry point would run, wherever that is defined."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
        ortkit.cli.main()
    return typer.main.get_command(call.call_args.args[0])


def _commands(path, command):
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    needed, position = [], 0
    for each in command.params:
        if each.param_type_name == "argument":
            name, entry = f"<argument {(position := position + 1)}>", {"count": each.nargs}
        else:
            name, entry = max(each.opts, key=len), {"flags": each.opts + each.secondary_opts}
            entry |= {"takes a value": not each.is_flag} | (
                {"repeats": True} if each.multiple else {}
            )
        entry |= {"default": each.default, "accepts": _accepted(hints.get(each.name, bool))}
        for bound in ("min", "max"):  # typer's releases keep these in different places
            if (limit := getattr(getattr(each, "type", each), bound, None)) is not None:
                entry[bound] = limit
        needed += [name] * each.required
        yield f"{path} {name}", entry
    yield path, {"requires": needed, "holds": command.context_settings.get("help_option_names", [])}
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", each)


def _accepted(hint):
    """The names of types, or the words to choose from."""
    if isinstance(hint, enum.EnumType):
        return [each.value for each in hint]
    if parts := typing.get_args(hint):
        return [name for part in parts if part is not type(None) for name in _accepted(part)]
    return [getattr(hint, "__name__", hint)]


def breaks(released, today):
    """What a program that was written against `released` could no longer do."""
    # A flag may have gained a longer spelling.
    today = today | {
        f"{name.rpartition(' ')[0]} {flag}": entry
        for name, entry in today.items()
        for flag in entry.get("flags", ())
    }
    for name, then in released.items():
        if (now := today.get(name)) is None:
            yield f"{name} is gone"
            continue
        for key in dict.fromkeys([*then, "min", "max"]):
            if not _serves(key, then.get(key), now.get(key)):
                yield f"{name}: {key} {then.get(key)} has become {now.get(key)}"


def _serves(key, then, now):
    match key:
        case "min" | "max" if now is None:
            return True
        case _ if now is None or then is None:
            return now is then
        case "takes":
            return _takes_the_same_calls(then, now)
        case "bases" | "holds" | "flags":
            return set(then) <= set(now)
        case "accepts":
            return set(then) <= set(now) or "str" in now
        case "fields":
            return then == [name for name in now if name in then]
        case "requires":
            return set(now) <= set(then)
        case "min" | "max":
            return now <= then if key == "min" else now >= then
    return then == now


def _parsed(parameters):
    """The names by position, the names by keyword, each one's default, and the stars."""
    names = [each.partition("=")[0] for each in parameters]
    plain = {each.partition("=")[0]: each.partition("=")[2] for each in parameters}
    plain = {name: default for name, default in plain.items() if name.isidentifier()}
    end = next((at for at, name in enumerate(names) if name[0] == "*"), len(names))
    start = names.index("/") if "/" in names else 0
    stars = {name.count("*") for name in names if name[0] == "*" and name != "*"}
    return [n for n in names[:end] if n in plain], plain.keys() & names[start:], plain, stars


def _takes_the_same_calls(then, now):
    places, keywords, defaults, stars = _parsed(then)
    new_places, new_keywords, new_defaults, new_stars = _parsed(now)
    if len(new_places) < len(places) or not (keywords <= new_keywords and stars <= new_stars):
        return False
    if 1 in stars and len(new_places) > len(places):  # it would take the first of `*arguments`
        return False
    # Only a parameter that cannot be given by name may change its name.
    successors = {name: name for name in defaults} | dict(zip(places, new_places, strict=False))
    added = new_defaults.keys() - successors.values()
    return (
        all(successors[name] == name for name in keywords)
        and all(defaults[name] in ("", new_defaults[successors[name]]) for name in defaults)
        and all(new_defaults[name] for name in added)
    )
