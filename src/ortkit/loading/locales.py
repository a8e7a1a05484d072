"""Let text models load where the locale en_US.UTF-8 is not installed, as in most containers.

StringNormalizer asks for that one unless it is told otherwise, and uses it only to change case.
C.UTF-8 has the same tables.
"""

from ortkit.capi import messages
from ortkit.errors import Error
from ortkit.formats import encode, outline, tensors
from ortkit.formats.onnx import AttributeProto, NodeProto
from ortkit.formats.protobuf import Message, encode_text, field
from ortkit.loading.job import Create, Job
from ortkit.loading.source import BytesSource
from ortkit.options.session_options import SessionOptions
from ortkit.runtime import Environment
from ortkit.types import elements

_OP = "StringNormalizer"
_DEFAULT = ""
_ALIKE = (_DEFAULT, "C.UTF-8", "en_US.UTF-8", "en_US.utf8", "C.utf8")
_present: dict[tuple[Environment, str], bool] = {}


def substitute(job: Job, create: Create) -> Job:
    """Give each node whose locale is absent an installed one that changes case alike."""

    def replacement(node: Message) -> str | None:
        wanted = _locale_of(node)
        if wanted not in _ALIKE or _is_present(job.env, wanted, create):
            return None
        return next((each for each in _ALIKE if _is_present(job.env, each, create)), None)

    def edited(node: Message) -> bytes | None:
        return None if (name := replacement(node)) is None else _with_locale(node, name)

    with job.source.view() as data:
        if not any(map(edited, outline.every(NodeProto, data, nodes_with=_OP.encode()))):
            return job
        source = job.source.with_data(tensors.edit_nodes(data, _OP.encode(), edited))
    # A cached model's own files were found beside it, and must now be looked for.
    return job._replace(source=source, references=job.references or None)


def _is_locale(attribute: Message) -> bool:
    return attribute.text(AttributeProto.name) == "locale"


def _locale_of(node: Message) -> str | None:
    """None for another kind of node, or one that is not plain."""
    if node.text(NodeProto.op_type) != _OP or node.text(NodeProto.domain) not in ("", "ai.onnx"):
        return None
    given = list(filter(_is_locale, node.children(NodeProto.attribute)))
    if not given:
        return _DEFAULT
    name = given[0].text(AttributeProto.s)
    return name if name and [each.read() for each in given] == [_attribute(name)] else None


def _attribute(name: str) -> bytes:
    return encode.attribute("locale", encode_text(name))


def _with_locale(node: Message, name: str) -> bytes:
    rest = node.rewritten(NodeProto.attribute, lambda old: None if _is_locale(old) else old.read())
    return rest + (field(NodeProto.attribute, _attribute(name)) if name else b"")


def _is_present(env: Environment, name: str, create: Create) -> bool:
    """The engine is asked: Python could tell only by setting the whole process's locale."""
    if (env, name) not in _present:
        lower = encode.node(_OP, ["x"], ["y"], {"case_change_action": b"LOWER"})
        node = _with_locale(Message.of(lower), name)
        x, y = (encode.value_info(each, elements.STRING) for each in "xy")
        source = BytesSource(encode.model([node], [x], [y], opsets={"": 10}))
        options = SessionOptions(threads=1, optimize="none", log_level="fatal")
        try:
            create(Job(env, source, source, options)).handle.close()
        except Error as error:
            _present[env, name] = not messages.says(error, messages.NO_LOCALE)
        else:
            _present[env, name] = True
    return _present[env, name]
