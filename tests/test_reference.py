"""Every public name and flag is explained, and the reference has them all."""

import dataclasses

import pytest
from released.releases import exported
from support import need

import ortkit

need("ortkit.rewrite")

from tools.site import interface, reference  # noqa: E402


@pytest.fixture(scope="module")
def pages():
    return reference.pages()


def test_every_public_name_member_command_and_flag_is_explained():
    assert interface.unexplained() == []


def test_what_is_not_explained_is_found(monkeypatch):
    read = interface.Path.read_text

    def without_two_docstrings(path, *arguments):
        text = read(path, *arguments).replace('"""The number of dimensions."""', "")
        return text.replace('"""The median."""', "")

    commands = dict(interface.commands())
    next(each for each in commands["ortkit info"].params if each.name == "json").help = None
    monkeypatch.setattr(interface, "commands", commands.items)
    monkeypatch.setattr(interface.Path, "read_text", without_two_docstrings)
    interface._statements.cache_clear()
    try:
        found = set(interface.unexplained())
    finally:
        interface._statements.cache_clear()
    assert found >= {"ortkit.Tensor.ndim", "ortkit.analysis.Latency.p50", "ortkit info --json"}


def test_reading_the_source_misses_no_name_or_member():
    found = {
        f"{package}.{entry.name}": entry
        for package in interface.PACKAGES
        for entry in interface.entries(package)
    }
    for name, value in exported().items():
        if name.startswith(("ortkit.compat.", "ortkit.capi.enums.")):
            continue
        entry = found[name]
        if isinstance(value, type):
            # What a public or built-in base has is listed there.
            bases = [b for b in value.__mro__[1:] if b.__name__ in entry.bases or b is tuple]
            offered = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
            offered -= {n for b in bases for n in (*dir(b), *getattr(b, "__annotations__", ()))}
            offered = {n for n in offered if n[0] != "_" and not hasattr(Exception, n)}
            offered -= {n for n, each in vars(value).items() if type(each).__name__ == "_Absent"}
            missed = offered - {member.name for member in entry.members}
            assert {f"{entry.name}.{each}" for each in missed} <= interface.NOT_PUBLIC


def test_the_pages_have_every_option_and_flag(pages):
    for options in (ortkit.SessionOptions, ortkit.RunOptions):
        for field in dataclasses.fields(options):
            assert f"- **`{field.name}`**" in pages["options.md"]
    assert "- **`optimize`** `Optimize`, by default `'all'`: How far" in pages["options.md"]
    for path, command in interface.commands():
        section = pages["command.md"].split(f"## {path}\n")[1].split("\n## ")[0]
        for each in command.params:
            if each.param_type_name == "option" and "completion" not in each.name:
                assert f"`{max(each.opts, key=len)}`" in section
                assert each.help in pages["command.md"]
