"""A name of the official package, used on ortkit's own interface, leads to the right one."""

import dataclasses
import re

import pytest
from support import models, need

import ortkit
from ortkit._base import official


@pytest.mark.parametrize("make", [ortkit.SessionOptions, lambda **k: ortkit.Session(b"", **k)])
@pytest.mark.parametrize("name", ["intra_op_num_threads", "intra_op_threads", "intra_threads"])
def test_the_nearest_spelling_is_not_the_answer(make, name):
    with pytest.raises(TypeError, match=rf"'{name}'\. Did you mean 'threads'\?"):
        make(**{name: 1})


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_every_official_option_has_advice(kind):
    ours, members = getattr(ortkit, kind), vars(getattr(need("onnxruntime"), kind))
    fields = [each.name for each in dataclasses.fields(ours)]
    for name in (name for name, each in members.items() if isinstance(each, property)):
        hint = re.escape(official.option_hint(name, fields))
        assert hint, name
        with pytest.raises(TypeError, match=hint):
            ours(**{name: 1})
        with pytest.raises(AttributeError, match=hint):
            getattr(ours(), name)
        with pytest.raises(dataclasses.FrozenInstanceError, match=f"replace.*{hint}"):
            setattr(ours(), name, 1)


def test_the_advice_names_real_keywords():
    fields = {*ortkit.SessionOptions.__dataclass_fields__, *ortkit.RunOptions.__dataclass_fields__}
    assert set(" ".join(official._KEYWORDS.values()).split()) - fields == {"options"}


def test_official_names_of_the_package_and_of_a_session():
    with pytest.raises(AttributeError, match=r"Use ortkit\.Session, or import ortkit\.compat"):
        ortkit.InferenceSession  # noqa: B018
    session = ortkit.Session(models.relu())
    with pytest.raises(AttributeError, match=r"'get_inputs'\. Use session\.inputs"):
        session.get_inputs()
    assert "inputs" in dir(session) and "get_inputs" not in dir(session)


def test_a_subclass_may_have_the_official_names():
    class Official:
        def get_inputs(self):
            return list(self.inputs)

    class Both(ortkit.Session, Official):
        pass

    session = Both(models.relu())
    assert session.get_inputs() == ["x"] and "get_inputs" in dir(session)
