"""A copy of the function tables in which any call can fail, and every object is counted.

As a program: `faults.py FOLDER` makes each call of each scenario fail in turn, and prints JSON.
"""

import collections
import ctypes
import functools
import gc
import json
import re
import sys
from pathlib import Path

import ortkit
from ortkit.capi import Api, loading
from ortkit.capi.cdata import NULL, address, ffi
from ortkit.capi.generated.slots import GETTERS, TABLES
from ortkit.handle import live_handles
from support import compile_c

STATUS = ffi.typeof("OrtStatus*")
EP_FAIL = 11  # no scenario meets it otherwise
OBJECT_OUT = re.compile(r"(struct )?Ort\w+ \* \*")
# What these hand out stays the engine's, or is kept until the process ends.
BORROWED = re.compile(
    r"Cast\w+|AllocatorGetInfo|GetTensorMemoryInfo|CreateEnv\w*|GetAllocatorWith\w+"
    r"|GetSharedAllocator|(Kernel|ShapeInfer)Context_\w+|KernelInfoGetConstantInput_tensor"
    r"|Graph_GetParentNode|GetValueInfoTypeInfo|ValueInfo_GetInitializerValue"
)
# On success, these own the argument at that position.
TAKES = {"AddNodeToGraph": 1, "AddGraphToModel": 1, "AddInitializerToGraph": 2}
# These own each entry that they clear, of the array at that position. Its length comes next.
CLEARS = {"SetGraphInputs": 1, "SetGraphOutputs": 1, "CreateNode": 7}
# The compiled path releases with an exception pending, which Python code must not run under.
SHIELDED = ("ReleaseValue", "ReleaseRunOptions", "ReleaseStatus", "ReleaseTensorTypeAndShapeInfo")
SHIELD = """
int PyGILState_Ensure(void);
void PyGILState_Release(int);
void PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
#define SHIELD(name) void (*inner_##name)(void *); void name(void *object) { \\
    void *type, *value, *trace; int state = PyGILState_Ensure(); \\
    PyErr_Fetch(&type, &value, &trace); inner_##name(object); \\
    PyErr_Restore(type, value, trace); PyGILState_Release(state); }
""" + "".join(f"SHIELD({name})\n" for name in SHIELDED)


class Faults:
    def __init__(self, real, folder):
        self.real = real
        self.live = {}  # address -> the function that made it
        self.calls = []  # of those that return a status
        self.fail_at = None
        self.mistakes = []
        self._keep = []
        self._shield = ctypes.CDLL(compile_c(SHIELD, folder / "shield.so", "-shared", "-fPIC"))
        self._allocator = self._counting_allocator(real.checked.GetAllocatorWithDefaultOptions())
        table = self._copy("OrtApi", real.table)
        self.api = Api(table, real.version, real.release, real.library_path)

    def _callback(self, signature, function):
        def note(kind, error, trace):
            self.mistakes.append(f"{kind.__name__}: {error}")

        self._keep.append(ffi.callback(signature, function, onerror=note))
        return self._keep[-1]

    def _copy(self, kind, original):
        table = ffi.new(f"{kind}*")
        self._keep.append(table)
        for name, (_, since) in TABLES[kind].items():
            if since <= self.real.version and (function := getattr(original, name)):
                setattr(table, name, self._slot(name, function))
        return table

    def _slot(self, name, function):
        signature = ffi.typeof(function)
        if kind := {getter: kind for kind, getter in GETTERS.items()}.get(name):
            table = self._copy(kind, function()) if function() else NULL
            return self._callback(signature, lambda: table)
        if signature.result is STATUS and name not in ("CreateStatus", "AllocatorFree"):
            return self._callback(signature, lambda *given: self._call(name, function, given))
        if not name.startswith("Release"):
            return function
        slot = self._callback(signature, lambda pointer: self._release(name, function, pointer))
        if name not in SHIELDED:
            return slot
        ctypes.c_void_p.in_dll(self._shield, f"inner_{name}").value = address(slot)
        return ffi.cast(signature, ctypes.cast(self._shield[name], ctypes.c_void_p).value)

    def _counting_allocator(self, real):
        """For the names and buffers that the caller must free."""

        def allocate(_, size):
            return self._made("Alloc", real.Alloc(real, size))

        def free(_, pointer):
            self._release("Free", lambda pointer: real.Free(real, pointer), pointer)

        allocator = ffi.new("OrtAllocator*", {"version": 1})
        slots = {"Alloc": allocate, "Free": free, "Info": lambda _: real.Info(real)}
        for name, function in slots.items():
            setattr(allocator, name, self._callback(ffi.typeof(getattr(real, name)), function))
        return allocator

    def _made(self, name, pointer):
        if pointer:
            self.live[address(pointer)] = name
        return pointer

    def _release(self, name, function, pointer):
        if pointer and self.live.pop(address(pointer), None) is None:
            self.mistakes.append(f"{name} of an object that is not live")
        else:
            function(pointer)

    def _call(self, name, function, given):
        self.calls.append(name)
        if len(self.calls) - 1 == self.fail_at:
            return self._made(name, self.real.CreateStatus(EP_FAIL, b"injected"))
        at = CLEARS.get(name)
        offered = [given[at][index] for index in range(given[at + 1])] if at else []
        status = function(*given)
        for index, pointer in enumerate(offered):
            if not given[at][index]:
                del self.live[address(pointer)]
        if not status:
            self._count(name, given, ffi.typeof(function).args[-1])
        return self._made(name, status)

    def _count(self, name, given, last):
        if name == "GetAllocatorWithDefaultOptions":
            given[0][0] = self._allocator
        elif name in TAKES:
            del self.live[address(given[TAKES[name]])]
        elif name == "Run":
            for index in range(given[-2]):
                self._made(name, given[-1][index])
        elif name == "GetBoundOutputValues":
            for index in range(given[-1][0]):
                self._made(name, given[-2][0][index])
        elif OBJECT_OUT.fullmatch(last.cname) and not BORROWED.fullmatch(name):
            self._made(name, given[-1][0])

    def attempt(self, action, fail_at=None):
        """What went wrong when `action` ran, with its call of that number failing."""
        self.calls, self.fail_at, self.mistakes = [], fail_at, []
        before, handles = set(self.live), live_handles()
        try:
            action()
            if fail_at is not None:
                self.mistakes.append("no exception")
        except Exception as error:
            if fail_at is None or not isinstance(error, ortkit.Error):
                self.mistakes.append(repr(error))
        self.fail_at = None
        if self.live.keys() - before:
            gc.collect()
        leaked = collections.Counter(self.live[each] for each in self.live.keys() - before)
        leaked += live_handles() - handles
        return self.mistakes + [f"leaked {count} from {name}" for name, count in leaked.items()]

    def sweep(self, action, passes_failures_on=False):
        """Yield each call that was made to fail, and what then went wrong."""
        self.attempt(action)  # fills the caches
        yield "no fault", self.attempt(action)
        for number, name in enumerate(list(self.calls)):
            status_kept = f"leaked 1 from {name}"  # the engine releases it through its own table
            expected = ("no exception", status_kept) if passes_failures_on else ()
            yield name, [each for each in self.attempt(action, number) if each not in expected]


def install(folder):
    """Make the copy the default runtime. Call it before anything else loads one."""
    faults = Faults(loading.load_api(), folder)
    for key, (_, library) in loading._loaded.items():
        loading._loaded[key] = faults.api, library
    assert ortkit.load_runtime().api is faults.api
    return faults


def main(folder):
    from support.scenarios import SCENARIOS

    faults, failed, problems = install(folder), collections.Counter(), []
    gc.freeze()
    for scenario in SCENARIOS:
        passes_on = hasattr(scenario, "passes_failures_on")
        for name, mistakes in faults.sweep(functools.partial(scenario, folder), passes_on):
            failed[name] += 1
            problems += [f"{scenario.__name__}, {name}: {mistake}" for mistake in mistakes]
    print(json.dumps({"failed": failed, "problems": list(dict.fromkeys(problems))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
