"""Pickles of every release open whole, and new ones name nothing that may move."""

# ruff: noqa: E402

import json
import pickle

import pytest
from support import need, run_python, since

need("pyarrow")

from released import pickling, samples
from released.describing import losses, observe
from released.releases import (
    OFFICIAL,
    PACKAGES,
    RELEASES,
    STORED,
    copy_files,
    exported,
    read,
    resolve,
)

import ortkit

OWNERS = ("ortkit.capi", "ortkit.compat", "ortkit.contrib", "ortkit.analysis", "ortkit.scoring")
PICKLES = {
    release: pickle.loads((STORED / release / "pickles.pickle").read_bytes())
    for release in RELEASES
}
DESCRIBED = {release: read(release, "pickles.json") for release in RELEASES}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    since(26)
    return {release: copy_files(release, tmp_path_factory.mktemp("files")) for release in RELEASES}


@pytest.fixture(scope="module")
def folder(folders):
    return folders[RELEASES[-1]]


@pytest.fixture(scope="module")
def new(folder):
    return samples.picklable(folder)


def seen(name, value, folder):
    text = json.dumps(observe(name, value, folder))
    return json.loads(text.replace(json.dumps(str(folder))[1:-1], pickling.FOLDER))


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in RELEASES for name in DESCRIBED[release]]
)
def test_a_stored_object_opens_whole(release, name, folders, request):
    then, folder = dict(DESCRIBED[release][name]), folders[release]
    value = pickling.Reader(PICKLES[release]["objects"][name], folder).load()
    hashes, equals = then.pop("hashes", False), then.pop("equals a new one", False)
    assert list(losses(then, seen(name, value, folder))) == []
    if hashes:
        assert value in {value}
    if equals and release == RELEASES[-1]:
        twin = request.getfixturevalue("new")[name]
        assert value == twin and (not hashes or hash(value) == hash(twin))


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_reference_opens_as_the_public_name(release):
    for name, data in PICKLES[release]["names"].items():
        assert pickle.loads(data) == resolve(name), name


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_module_can_be_the_first_that_a_process_imports(release):
    """As in a worker that is handed a pickle. An earlier import could hide a missing one."""
    code = """
        import functools, importlib, json, os, sys, traceback, warnings
        import cffi, ml_dtypes
        warnings.simplefilter("ignore", DeprecationWarning)  # forking beside numpy's threads
        for module, names in json.loads(sys.argv[1]).items():
            if not os.fork():
                try:
                    for name in names:
                        functools.reduce(getattr, name.split("."), importlib.import_module(module))
                except BaseException:
                    traceback.print_exc()
                os._exit(0)
            assert os.wait()[1] == 0, module
    """
    run_python(code, json.dumps(read(release, "modules.json")), timeout=240)


@pytest.mark.parametrize("release", RELEASES)
def test_every_class_has_a_stored_object_or_cannot(release):
    described, unpicklable = json.dumps(DESCRIBED[release]), read(release, "unpicklable.json")
    names = PICKLES[release]["names"]
    for name in (name for name in names if isinstance(resolve(name), type)):
        assert (f'"is {name}"' in described) != (name in unpicklable), name


def test_a_loss_is_seen(folder):
    name = "ortkit.Session from bytes"
    other = ortkit.Session(folder / "other.onnx", threads=1)
    found = "\n".join(losses(DESCRIBED[RELEASES[-1]][name], seen(name, other, folder)))
    assert "/in use/" in found and "/value/options/initializers" in found


@pytest.fixture(scope="module")
def named(new, folder):
    """For each module that a new pickle names, the names in it."""
    found = {}
    for value in [*new.values(), *exported().values()]:
        (reader := pickling.Reader(pickle.dumps(value), folder)).load()
        for module, name in reader.named:
            found.setdefault(module, set()).add(name)
    return found


def under(module, package):
    return f"{module}.".startswith(f"{package}.")


@pytest.mark.parametrize("package", ["ortkit", *OWNERS])
def test_new_pickles_name_only_public_modules(package, named):
    private = {
        module: names
        for module, names in named.items()
        if under(module, "ortkit") and module not in PACKAGES and not under(module, OFFICIAL)
        if package == next((each for each in OWNERS if under(module, each)), "ortkit")
    }
    assert not private, "\n".join(f"{module}: {sorted(private[module])}" for module in private)


def test_new_pickles_open_whole(new, folder):
    for name, value in new.items():
        loaded = pickle.loads(pickle.dumps(value))
        assert list(losses(seen(name, value, folder), seen(name, loaded, folder))) == [], name
