"""How format 1 binds a cache entry and a scoring folder to a machine.

The key is a copy that owes nothing to ortkit's code. `make` shows that a release computes the same.
"""

import hashlib
import json
import os
import platform
import zlib
from pathlib import Path

import ortkit
import ortkit.contrib.math
from ortkit import analysis, scoring

_NEG_POS = "<ortkit.Op ai.onnx.contrib:NegPos(float32) -> (float32, float32)>"


def cached_loads(folder):
    """By name: a model and the keywords for a load of it. All give the same results."""
    path = folder / "contrib.onnx"
    ops = {"ops": [op for op in ortkit.contrib.math.OPS if op.name == "NegPos"]}
    dims = {"dims": {"batch": 2}}
    config = {"config": {"session.disable_prepacking": "1", "any.key": "value"}}
    flags = {"optimize": "basic", "deterministic": True, "zipmap": False}
    return {
        "a path": (path, ops),
        "dims and config": (path, ops | dims | config),
        "other flags": (path, ops | flags),
        "bytes": (path.read_bytes(), ops | {"external_data": folder}),
    }


def stamp(path):
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def cache_key(model, keywords):
    if isinstance(model, bytes):
        identity = hashlib.sha256(model).hexdigest(), None
    else:
        data = model.read_bytes()
        samples = b"".join(data[at : at + 256] for at in range(0, len(data), len(data) // 16 + 1))
        identity = model, stamp(model), hashlib.sha256(samples).hexdigest()
    runtime = ortkit.load_runtime()
    facts = (
        *(1, identity, runtime.version, runtime.build_info, stamp(runtime.path)[:2], _processor()),
        keywords.get("optimize", "all"),
        keywords.get("deterministic", False),
        keywords.get("zipmap", True),
        keywords.get("external_data"),
        [sorted(keywords.get(name, {}).items()) for name in ("dims", "denoted_dims", "config")],
        [_NEG_POS],
        [],  # each of `op_libraries`, with its stamp
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _processor():
    described = Path("/proc/cpuinfo")
    for line in described.read_text().splitlines(keepends=True) if described.exists() else ():
        if line.startswith(("flags", "Features")):
            return platform.machine(), line
    return platform.machine(), platform.processor(), platform.node()


def rewrite_manifest(entry, **changes):
    manifest = json.loads((entry / "entry.json").read_bytes()) | changes
    del manifest["check"]
    check = zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
    (entry / "entry.json").write_text(json.dumps(manifest | {"check": check}))


def score(output, progress=None):
    """In a folder of a release's files. Each of the three inputs becomes a part."""
    providers = (ortkit.Provider("cpu"),)
    return scoring.score_files(
        analysis.ModelSpec("model.onnx", providers=providers, threads=1, optimize="basic"),
        ["1.csv", "2.csv", "3.csv"],
        f"{output}/",
        columns={"x": ["a", "b", "c", "d"]},
        keep="id",
        prefix="model_",
        bad_rows="bad.csv",
        read=scoring.ReadOptions(delimiter=",", blank_rows="skip"),
        part_rows=1,
        progress=progress,
    )
