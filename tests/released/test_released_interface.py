"""All that a release let a program call can still be called the same way."""

# ruff: noqa: E402

import json

import pytest
from support import need, since

need("pyarrow")

from released import interface, samples
from released.releases import RELEASES, copy_files, read

import ortkit
from ortkit import analysis


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    since(26)
    folder = copy_files(RELEASES[-1], tmp_path_factory.mktemp("files"))
    instances = [*samples.picklable(folder).values(), *samples.unpicklable(folder).values()]
    return lambda: json.loads(json.dumps(interface.listing(instances, folder / "model.onnx")))


def breaks(listing, release=RELEASES[-1]):
    return list(interface.breaks(read(release, "interface.json"), listing()))


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_released_is_broken(release, listing):
    assert breaks(listing, release) == []


@pytest.mark.parametrize(
    ("replacement", "broken"),
    [
        (lambda value, *, first=5, top=5, labels=(): None, False),
        (lambda value=None, first=5, *, labels=(), top=5, new=1: None, False),
        (lambda array, *, first=5, top=5, labels=(): None, True),
        (lambda value, *, first=5, best=5, labels=(): None, True),
        (lambda value, *, first=5, top=5, labels=(), new: None, True),
        (lambda value, new, *, first=5, top=5, labels=(): None, True),
        (lambda value, *, first=5, top=3, labels=(): None, True),
        (lambda value, *, first=5, top, labels=(): None, True),
        (lambda value, /, *, first=5, top=5, labels=(): None, True),
        (lambda *, value, first=5, top=5, labels=(): None, True),
        (lambda new=1, value=None, *, first=5, top=5, labels=(): None, True),
    ],
)
def test_a_planted_signature_is_judged(replacement, broken):
    released = {"summarize": {"takes": ["value", "*", "first=5", "top=5", "labels=()"]}}
    today = {"summarize": interface.parameters_of(replacement)}
    assert len(list(interface.breaks(released, today))) == broken


def test_planted_changes_of_the_package_are_caught(listing, monkeypatch):
    monkeypatch.setattr(analysis, "__all__", [n for n in analysis.__all__ if n != "load_labels"])
    monkeypatch.setattr(analysis, "load_array", lambda file: None)
    monkeypatch.delattr(ortkit.Session, "stateful")
    assert breaks(listing) == [
        "ortkit.Session.stateful is gone",
        "ortkit.analysis.load_array: takes ['path'] has become ['file']",
        "ortkit.analysis.load_labels is gone",
    ]


def test_planted_changes_of_the_command_are_caught(listing, monkeypatch):
    root = interface.root_command()
    run = root.commands["run"]
    flags = {flag: each for each in run.params for flag in each.opts}
    run.params.remove(flags["--debug"])
    flags["-i"].opts.remove("-i")
    flags["--seed"].default = 99
    flags["--threads"].required = True
    flags["--top"].opts.append("--top-classes")  # no break
    monkeypatch.setattr(interface, "root_command", lambda: root)
    found = sorted(each.partition(":")[0] for each in breaks(listing))
    assert found == [
        f"ortkit run{each}" for each in ("", " --debug is gone", " --input", " --seed")
    ]
