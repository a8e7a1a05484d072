"""Every public name of the official package is here with a compatible signature, or left out."""

import inspect
import pickle
import re

import numpy as np
import pytest
from support import models, need

import ortkit.compat as compat
from ortkit.compat.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

official = need("onnxruntime")

LEFT_OUT = {
    "ModelPackage",
    "ModelPackageComponentContext",
    "ModelPackageContext",
    "ModelPackageOptions",
    "ModelPackageWriteMode",
    "OrtEpContextData",
    "OrtEpContextDataBuffer",
    "OrtExternalInitializerInfo",
    "OrtSyncStream",
}
# Left behind by the official package's own imports.
NOT_INTERFACE = {"import_capi_exception"}
NAMES = sorted(
    name
    for name, value in vars(official).items()
    if not (name.startswith("_") or inspect.ismodule(value) or name in LEFT_OUT | NOT_INTERFACE)
)
PROTOCOLS = ("__init__", "__array__", "__dlpack__", "__dlpack_device__")


def session():
    return compat.InferenceSession(models.relu())


# For the classes whose attributes are set on each object.
EXAMPLES = {
    "ModelMetadata": lambda: session().get_modelmeta(),
    "NodeArg": lambda: session().get_inputs()[0],
    "OrtEpAssignedNode": lambda: compat.OrtEpAssignedNode("name", "", "Relu"),
    "OrtEpAssignedSubgraph": lambda: compat.OrtEpAssignedSubgraph("CPUExecutionProvider", ()),
    "OrtEpDevice": lambda: compat.get_ep_devices()[0],
    "OrtHardwareDevice": lambda: compat.get_ep_devices()[0].device,
    "OrtMemoryInfo": lambda: session().get_input_memory_infos()[0],
}


def signatures(function):
    """A compiled function has them only in its docstring, one for each overload."""
    if inspect.isfunction(function) or inspect.ismethod(function):
        return [inspect.signature(function)]
    found = []
    for text in re.findall(r"^(?:\d\. )?\w+\((.*)\) -> ", function.__doc__ or "", re.MULTILINE):
        parameters = []
        for name, rest in re.findall(r"(\w+): (.*?)(?=, \w+: |$)", re.sub(r"<.*?>", "...", text)):
            named = not re.fullmatch(r"self|arg\d+", name)
            kind = "POSITIONAL_OR_KEYWORD" if named else "POSITIONAL_ONLY"
            default = {"default": ...} if " = " in rest else {}
            parameters.append(inspect.Parameter(name, getattr(inspect.Parameter, kind), **default))
        found.append(inspect.Signature(parameters))
    return found


def mismatches(label, theirs, ours):
    """The calls that the official function takes, and ours does not take in the same sense."""
    for wanted in signatures(theirs):
        own = inspect.signature(ours)
        given = [p for p in wanted.parameters.values() if "VAR" not in p.kind.name]
        by_position = [p.name for p in given if p.kind != p.KEYWORD_ONLY]
        fixed = [p.name for p in given if p.kind == p.POSITIONAL_ONLY or p.name == "self"]
        by_name = {p.name: p.name for p in given if p.name not in fixed}
        try:
            placed = own.bind(*by_position).arguments
            own.bind(*fixed, **by_name)
            own.bind(*(p.name for p in given if p.default is p.empty))
        except TypeError as error:
            yield f"{label}: {error}"
            continue
        for p in given:
            if p.name in by_name and placed.get(p.name, p.name) != p.name:
                yield f"{label}: {p.name} has moved"
            if p.default not in (p.empty, ...) and own.parameters[p.name].default != p.default:
                yield f"{label}: {p.name} has another default"


def class_mismatches(name, theirs, ours):
    holder = EXAMPLES[name]() if name in EXAMPLES else ours
    for member in dir(theirs):
        if member.startswith("_") and member not in PROTOCOLS:
            continue
        if not hasattr(holder, member):
            yield f"{member} is missing"
        elif callable(getattr(theirs, member)):
            yield from mismatches(member, getattr(theirs, member), getattr(ours, member))


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_compatible(name):
    theirs, ours = getattr(official, name), getattr(compat, name)
    if hasattr(theirs, "__members__"):
        numbers = [{k: int(v) for k, v in each.__members__.items()} for each in (theirs, ours)]
        assert numbers[0] == numbers[1]
    elif inspect.isclass(theirs):
        assert list(class_mismatches(name, theirs, ours)) == []
    elif callable(theirs):
        assert signatures(theirs)
        assert list(mismatches(name, theirs, ours)) == []
    else:
        assert ours == theirs


def test_the_comparison_sees_a_difference():
    assert list(mismatches("", lambda a, b=1: 0, lambda a, b=2: 0))
    assert list(mismatches("", lambda a, b: 0, lambda b, a: 0))
    assert list(mismatches("", official.set_seed, lambda: 0))


@pytest.mark.parametrize("name", sorted(LEFT_OUT))
def test_a_class_that_is_left_out_says_so(name):
    assert hasattr(official, name)
    with pytest.raises(NotImplementedError, match=f"leaves out {name}: "):
        getattr(compat, name)()
    with pytest.raises(NotImplementedError, match=f"leaves out {name}: "):
        getattr(compat, name).open("package")


def compiler(**keywords):
    return compat.ModelCompiler(compat.SessionOptions(), models.relu(), **keywords)


@pytest.mark.parametrize(
    "use",
    [
        lambda: compiler(get_initializer_location_func=print),
        lambda: compiler(external_initializers_file_path="weights").compile_to_bytes(),
        lambda: compiler().set_ep_context_data_write_func(print),
        lambda: compiler().set_ep_context_binary_information(".", "model"),
        lambda: compat.get_ep_devices()[0].create_sync_stream(),
        lambda: compat.copy_tensors([], [], object()),
        lambda: compat.SessionOptions().set_provider_selection_policy_delegate(print),
    ],
)
def test_a_feature_that_is_left_out_says_so(use):
    with pytest.raises(NotImplementedError, match=r"leaves out .+: "):
        use()


def test_a_pickle_names_only_the_package_and_its_official_paths():
    extension, collection = onnxruntime_pybind11_state, onnxruntime_inference_collection
    kinds = [each for each in vars(extension).values() if inspect.isclass(each)]
    exported = [each for name, each in vars(compat).items() if name[0] != "_" and callable(each)]
    device = compat.OrtDevice.make("cpu", 0)
    coo = compat.SparseTensor.sparse_coo_from_numpy([2], np.ones(1), np.array([1]), device)
    csr = compat.SparseTensor.sparse_csr_from_numpy([1, 1], np.ones(1), [0], [0, 1], device)
    parts = [device, coo.as_coo_view(), csr.as_csrc_view(), extension.Fail("why")]
    stored = pickle.dumps([kinds, exported, parts, collection.check_and_normalize_provider_args], 2)
    named = set(re.findall(r"ortkit\.compat.*", stored.decode("latin-1")))
    assert named == {compat.__name__, extension.__name__, collection.__name__}
    assert pickle.loads(stored)[:2] == [kinds, exported]
