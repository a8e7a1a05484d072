"""Give a session its custom ops."""

import collections
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ortkit._base.wording import no_such, quoted
from ortkit.capi.cdata import CData, c_path, encode
from ortkit.errors import Error, NoSuchFileError, OpError, UnsupportedError
from ortkit.formats.outline import Use
from ortkit.handle import Handle
from ortkit.ops.declaration import NativeOp, Op
from ortkit.ops.signature import Signature
from ortkit.ops.structs import Inferring, OpStruct
from ortkit.runtime import Environment
from ortkit.types import Element, elements

Key = tuple[str, str]
"""A domain and a name."""


class Needs(NamedTuple):
    """What a model says that it uses."""

    ops: Mapping[Key, int]
    """For each, the fewest outputs that any of its nodes has."""
    opsets: Mapping[str, int]
    skipping: frozenset[Key]
    """The ops of which some node gives an empty name for an input."""
    not_numbers: frozenset[tuple[Key, str]]
    """The attributes that hold a tensor, a graph or a list of strings."""
    attributes: frozenset[tuple[Key, str]]
    """Every attribute that any node has."""


def add_ops(
    env: Environment,
    options: CData,
    ops: Sequence[Op | NativeOp],
    in_model: tuple[list[Use], dict[str, int]] | None,
) -> list[Handle]:
    """Register the ops that a model uses, or all if its nodes and opsets are not known.

    Returns the domains, which must outlive the session.
    """
    needs = _needs(*in_model) if in_model else None
    api, structs = env.api, collections.defaultdict(list)
    for key, group in _groups(ops, needs).items():
        signatures = _signatures(env, group)
        overloads = [(op, each) for op, each in signatures if each and isinstance(op, Op)]
        inferring = _inferring(env, key, overloads, needs)
        if needs:
            _warn_of_unread_attributes(key, group, needs)
        for op, signature in signatures:
            if isinstance(op, Op) and needs:
                _refuse_mistyped_lists(op, needs)
            opsets = op._opsets if needs is None and isinstance(op, Op) else None
            struct = signature and OpStruct(env, op, signature, opsets, inferring)
            structs[key[0]].append((struct.pointer, struct) if struct else (op._struct, op))  # type: ignore[union-attr]
    domains = []
    for domain, members in structs.items():
        pointer = api.checked.CreateCustomOpDomain(encode(domain))
        domains.append(Handle(api, pointer, "op domain", keep=members))
        for member, _ in members:
            api.checked.CustomOpDomain_Add(pointer, member)
        api.checked.AddCustomOpDomain(options, pointer)
    return domains


def _needs(nodes: list[Use], opsets: dict[str, int]) -> Needs:
    return Needs(
        {node.op: node.outputs for node in sorted(nodes, key=lambda node: -node.outputs)},
        opsets,
        frozenset(node.op for node in nodes if node.skips_an_input),
        frozenset((node.op, name) for node in nodes for name in node.not_numbers),
        frozenset((node.op, name) for node in nodes for name in node.attributes),
    )


def _inferring(
    env: Environment, key: Key, overloads: list[tuple[Op, Signature]], needs: Needs | None
) -> Inferring | None:
    if not any(op._settings["shapes"] for op, _ in overloads):
        return None
    env.api.require(17, f"The shape function of {key[1]}")
    # An ORT-format model is not inferred. Older engines crash on a skipped input before they ask.
    if needs is None or (env.api.version < 26 and key in needs.skipping):
        return None
    return Inferring(overloads, needs.ops[key])


def _refuse_mistyped_lists(op: Op, needs: Needs) -> None:
    """Asked for numbers, the engine would answer with an empty list."""
    for each in (*op._parameters.attributes, *getattr(op._constructor, "attributes", ())):
        numbers = each.container and each.item in (bool, int, float)
        if numbers and ((op.domain, op.name), each.name) in needs.not_numbers:
            raise OpError(
                f"Cannot make the op {op.domain}:{op.name}: its attribute {each.name!r} must be "
                f"{each}, but the model gives it another type."
            )


def _warn_of_unread_attributes(key: Key, group: list[Op | NativeOp], needs: Needs) -> None:
    """A misspelt one leaves its default in force. It is no error: exporters add notes this way."""
    given = {name for op, name in needs.attributes if op == key}
    if not given or any(op._signature is None for op in group):  # a struct reads what it likes
        return
    known = sorted({name for op in group if isinstance(op, Op) for name in op._attribute_names})
    for name in sorted(given.difference(known)):
        complaint = no_such("attribute", name, known, f"The op {key[0]}:{key[1]}")
        warnings.warn(f"{complaint} The model's value for it is ignored.", stacklevel=2)


def _declarations(ops: Iterable[Op | NativeOp]) -> Iterator[Op | NativeOp]:
    for op in ops:
        yield op
        if isinstance(op, Op) and op._inner:
            yield from _declarations([op._inner])


def _groups(ops: Sequence[Op | NativeOp], needs: Needs | None) -> dict[Key, list[Op | NativeOp]]:
    """Only what the model uses, at its opset: the engine wants one arity for all of a name."""
    groups = collections.defaultdict(list)
    for op in dict.fromkeys(_declarations(ops)):
        version = needs.opsets.get(op.domain or "ai.onnx") if needs else None
        serves = version is None or isinstance(op, NativeOp) or version in op._opsets
        if serves and (needs is None or (op.domain, op.name) in needs.ops):
            groups[op.domain, op.name].append(op)
    return {
        key: [op for op in group if isinstance(op, NativeOp) or not op._settings["replaceable"]]
        or group
        for key, group in groups.items()
    }


def _signatures(
    env: Environment, group: list[Op | NativeOp]
) -> list[tuple[Op | NativeOp, Signature | None]]:
    """None for an op that brings its own struct."""
    available, name = _available(env), f"{group[0].domain}:{group[0].name}"
    found: list[tuple[Op | NativeOp, Signature | None]] = []
    seen = set()
    for op in group:
        if op._signature is None:
            found.append((op, None))
            continue
        for signature in op._signature.variants(available, overloaded=len(group) > 1):
            key = (tuple(each.element for each in signature.inputs), getattr(op, "_opsets", None))
            if key in seen:  # the engine would silently take the first
                raise OpError(f"Two ops named {name} take the same inputs: {signature}.")
            seen.add(key)
            found.append((op, signature))
    if len({(len(each.inputs), len(each.outputs)) for _, each in found if each}) > 1:
        raise OpError(f"The overloads of {name} must have as many inputs, and as many outputs.")
    if len(found) > 1:
        env.api.require(16, f"An op with overloads, or a type shared by several inputs ({name}),")
    return found


def _available(env: Environment) -> list[Element]:
    def usable(element: Element) -> bool:
        try:
            return bool(env.creation_number(element)) and not element.packed and element.since <= 16
        except UnsupportedError:
            return False

    return list(filter(usable, elements.ELEMENTS))


def add_libraries(env: Environment, options: CData, libraries: Iterable[Path]) -> None:
    """Each once: a second time would fail the load over a duplicate domain."""
    for path in {path.resolve(): path for path in libraries}.values():
        if not path.is_file():
            raise NoSuchFileError(f"The op library {quoted(path)} does not exist.")
        try:
            if sys.platform == "win32":  # only this one takes a wide path
                env.api.checked.RegisterCustomOpsLibrary_V2(options, c_path(path))
            else:  # only this one never unloads the library, which few survive
                env.api.checked.RegisterCustomOpsLibrary(options, os.fsencode(path))
        except Error as error:
            message = f"The op library {quoted(path)} did not register: {error}"
            raise OpError(message).caused_by(error) from None
