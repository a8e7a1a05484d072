"""Writes stored/<version>/ with the ortkit that is imported: `python -m released.make`.

Run it once for a release, with that release's code and `tests` on the path. What exists is
never written again.
"""

import dataclasses
import json
import pickle
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from released import interface, pickling, recipes, samples
from released.describing import losses, observe
from released.releases import STORED, copy_files, exported, public_classes

import ortkit
from ortkit import compat

RELEASE = ortkit.__version__
TARGET = STORED / RELEASE
AFFINE = """
<ir_version: 8, opset_import: ["" : 17], producer_name: "ortkit", domain: "example",
 model_version: 3, doc_string: "An affine map.", metadata_props: ["author": "nobody"]>
affine (float[batch, 4] x, float[2] bias) => (float[batch, 2] y) <float[2] bias = {1, -1}> {
    [product] p = MatMul(x, w)
    [sum] y = %s(p, bias)
}"""
CONTRIB = """
<ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>
lookup (float[batch, 4] x) => (float[batch, 4] y) {
    negative, positive = ai.onnx.contrib.NegPos(x)
    index = Cast<to = 7>(positive)
    y = Gather(w, index)
}"""


def write_files(folder):
    def model(text, weights):
        parsed = onnx.parser.parse_model(text)
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        return parsed

    folder.mkdir(parents=True)
    weights = np.float32([[1, 2], [3, -4], [-5, 6], [7, 8]])
    onnx.save(model(AFFINE % "Add", weights), folder / "model.onnx")
    onnx.save(model(AFFINE % "Sub", weights), folder / "other.onnx")
    apart = {"save_as_external_data": True, "size_threshold": 0}
    onnx.save(model(AFFINE % "Add", weights), folder / "split.onnx", location="split.bin", **apart)
    # Enough weights for the cache to keep them in a file, and none that a processor packs its way.
    table = model(CONTRIB, np.arange(2048, dtype=np.float32) + 100)
    onnx.save(table, folder / "contrib.onnx", location="contrib.bin", **apart)
    adapter = compat.AdapterFormat()
    adapter.set_adapter_version(2)
    adapter.set_model_version(3)
    adapter.set_parameters({"bias": compat.OrtValue.ortvalue_from_numpy(np.float32([100, 200]))})
    adapter.export_adapter(folder / "bias.onnx_adapter")
    rows = ["p,1,0,0,0\nq,0,1,0,0", "r,0,0,1,0\ns,0,oops,0,0", "t,NA,0,0,0\nu,0,0,0,1"]
    for number, text in enumerate(rows, 1):
        (folder / f"{number}.csv").write_text(f"id,a,b,c,d\n{text}\n")


def write_json(name, entries):
    """An entry to a line, so that it can be searched and compared."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (TARGET / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_pickles(folder):
    library = str(ortkit.load_runtime().path)

    def neutral(text):
        return text.replace(str(folder), pickling.FOLDER).replace(library, pickling.LIBRARY)

    objects, again = samples.picklable(folder), samples.picklable(folder)
    names = {name: value for name, value in exported().items() if not name.endswith(".OPS")}
    pickles = {
        kind: {name: pickling.dumps(value, neutral) for name, value in values.items()}
        for kind, values in (("objects", objects), ("names", names))
    }
    described, named = {}, set()
    for name, value in objects.items():
        seen = json.loads(neutral(json.dumps(observe(name, value, folder))))
        loaded = (reader := pickling.Reader(pickles["objects"][name], folder)).load()
        back = json.loads(neutral(json.dumps(observe(name, loaded, folder))))
        assert not list(losses(seen, back)), (name, *losses(seen, back))
        # A measurement may be corrected, and an enum's dictionary may gain members.
        free = name.startswith(("ortkit.analysis", "ortkit.scoring")) or type(value) is dict
        if not free and (loaded == again[name]) is True:
            seen["equals a new one"] = True
        with suppress(TypeError):
            hash(loaded)
            seen["hashes"] = True
        described[name] = seen
        named |= reader.named
    for name in names:
        (reader := pickling.Reader(pickles["names"][name], folder)).load()
        named |= reader.named
    (TARGET / "pickles.pickle").write_bytes(pickle.dumps(pickles, 4))
    write_json("pickles.json", described)
    modules = sorted({module for module, _ in named if module.startswith("ortkit")})
    write_json("modules.json", {m: sorted(n for each, n in named if each == m) for m in modules})


def write_unpicklable(folder):
    reasons = {"ortkit.OpaqueValue": "only a custom build of the engine makes one"}
    for name, value in samples.unpicklable(folder).items():
        try:
            pickle.dumps(value)
            sys.exit(f"{name} pickles: give it a sample.")
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            reasons[name] = f"pickling raises {type(error).__name__}"
    for name, kind in public_classes().items():
        try:
            getattr(kind, "anything", None)
        except NotImplementedError:
            reasons[name] = "it is left out, and has no instances"
    write_json("unpicklable.json", dict(sorted(reasons.items())))


def write_interface(folder):
    instances = [*samples.picklable(folder).values(), *samples.unpicklable(folder).values()]
    write_json("interface.json", interface.listing(instances, folder / "model.onnx"))


def write_tuning(folder):
    options = {"providers": ["cpu"], "optimize": "basic", "dims": {"batch": 2}, "threads": 2}
    options |= {"inter_op_threads": 2, "parallel": True, "spin": "never", "arena": True}
    options |= {"memory_pattern": False}
    tuning = ortkit.Tuning.of(options, "throughput", "model.onnx", ortkit.load_runtime())
    dataclasses.replace(tuning, machine=samples.MACHINE).save(TARGET / "tuning.json")


def write_cache(folder):
    entries = {}
    for name, (model, keywords) in recipes.cached_loads(folder).items():
        cache = ortkit.Cache(folder / name)
        ortkit.Session(model, cache=cache, **keywords).close()
        [entries[name]] = (entry.path for entry in cache.entries())
        assert entries[name].name == recipes.cache_key(model, keywords), name
    stored = TARGET / "cache"
    shutil.copytree(entries["a path"], stored, ignore=shutil.ignore_patterns("synced"))
    files = json.loads((stored / "entry.json").read_bytes())["files"]
    recipes.rewrite_manifest(
        stored,
        boot="an earlier boot",
        model=repr("/nonexistent/contrib.onnx"),
        files={name: [0] * 4 for name in sorted(files)},
        sources={"/nonexistent/contrib.bin": [0] * 4},
    )


def write_scoring(folder):
    def interrupt(rows, fraction):
        if rows == 3:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        recipes.score("scores", interrupt)
    shutil.copytree("scores.partial", TARGET / "scoring" / "scores.partial")
    recipes.score("whole")
    shutil.copytree("whole", TARGET / "scoring" / "scores")


WRITERS = {
    "pickles.pickle": write_pickles,
    "unpicklable.json": write_unpicklable,
    "interface.json": write_interface,
    "tuning.json": write_tuning,
    "cache": write_cache,
    "scoring": write_scoring,
}

if __name__ == "__main__":
    if not TARGET.exists():
        write_files(TARGET / "files")
    for result, write in WRITERS.items():
        if not (TARGET / result).exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                write(copy_files(RELEASE, Path.cwd()))
