"""`Tuning`: the file that `ortkit tune` writes and `Session(tuning=...)` reads.

Format 1 is a JSON object:

    format    "ortkit-tuning"
    version   1
    options   keywords of `Session`, from `Tuning.OPTIONS` alone
    goal      what they were chosen for
    model     the model's `name`, and a `fingerprint` of its size and samples of its bytes
    machine   the `processor`, its usable `cores`, and the `runtime`'s version

It may also have a `batch_size`, which scoring uses.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from ortkit._base import checks
from ortkit._base.cpus import default_threads, processor_name
from ortkit._base.destinations import check_destinations, replacing
from ortkit._base.files import PathLike, mapped, sha256
from ortkit._base.pickles import check_format, public
from ortkit._base.text import parse_json
from ortkit._base.wording import listing, quoted
from ortkit.capi.messages import logger
from ortkit.errors import OptionError
from ortkit.formats.protobuf import Data
from ortkit.options.session_options import SessionOptions
from ortkit.runtime import Runtime

_FORMAT, _VERSION = "ortkit-tuning", 1
_LARGEST_FILE = 1 << 20
_SAMPLES, _SAMPLE_SIZE = 16, 4096


@public
@dataclass(frozen=True)
class Tuning:
    """The contents of a tuning file: session options, and the model and machine they were chosen
    for.

    `ortkit tune` writes such a file, and `Session(tuning=path)` uses it.

    The file is JSON with a version, now 1, and may be edited. It can set only `OPTIONS`, with
    providers by name alone, so a file from elsewhere can neither load code nor write files. One
    that was made for another model, processor, number of cores or runtime version is used, with a
    warning in the log. One that names a missing provider or dimension fails the load. A pickled
    session does not need the file.
    """

    # Nothing here may name a file, a library or an engine key: these files get passed around.
    OPTIONS: ClassVar[tuple[str, ...]] = (
        *("providers", "optimize", "dims", "threads", "inter_op_threads"),
        *("parallel", "spin", "arena", "memory_pattern"),
    )
    """The session options that a file may set."""
    PROVIDERS: ClassVar[tuple[str, ...]] = (
        *("cuda", "tensorrt", "rocm", "migraphx", "directml", "coreml"),
        *("openvino", "qnn", "webgpu", "xnnpack", "dnnl", "cpu"),
    )
    """The providers that a file may name."""

    options: dict[str, Any]
    """The keywords for `Session`."""
    goal: str
    """What was improved: "latency", "throughput" or "memory"."""
    model: dict[str, Any]
    """The name and a fingerprint of the model's file."""
    machine: dict[str, Any]
    """The processor, the number of cores and the runtime's version."""
    batch_size: int | None = None
    """The rows in one run that got through some samples fastest."""

    def __post_init__(self) -> None:
        checks.fields(self, goal=checks.text, batch_size=checks.optional(checks.integer(1)))
        for part in ("options", "model", "machine"):
            checks.instance_of(dict)(part, getattr(self, part))
        if others := [name for name in self.options if name not in self.OPTIONS]:
            raise OptionError(f"A tuning cannot set {listing(others)}.")
        for name in checks.instance_of(list)("providers", self.options.get("providers", [])):
            checks.one_of(self.PROVIDERS)("Each of providers", name)
        SessionOptions(**self.options)

    @classmethod
    def of(cls, options: Mapping[str, Any], goal: str, model: PathLike, runtime: Runtime) -> Tuning:
        """Make one that records these options as chosen for this model file, on this machine."""
        with mapped(model) as data:
            described = {"name": Path(model).name, "fingerprint": _fingerprint(data)}
        return cls(dict(options), goal, described, _machine(runtime))

    @classmethod
    def load(cls, path: PathLike) -> Tuning:
        """Read a tuning file."""
        path = checks.path("tuning", path)
        label = f"The tuning file {quoted(path)}"
        stored = _read_object(path, label)
        version = stored.get("version")
        if stored.get("format") != _FORMAT or type(version) is not int or version < 1:
            raise OptionError(f"{label} is not one: it lacks a format and a version.")
        check_format(version, _VERSION, label)
        try:
            parts = {part: stored[part] for part in ("options", "goal", "model", "machine")}
            return cls(**parts, batch_size=stored.get("batch_size"))
        except KeyError as error:
            raise OptionError(f"{label} is damaged: it has no {error}.") from None
        except OptionError as error:
            raise OptionError(f"{label} cannot be used. {error}") from None

    def save(self, path: PathLike) -> None:
        """Write the file. It refuses to replace anything but another tuning file."""
        self.check_target(path)
        parts = {name: part for name, part in asdict(self).items() if part is not None}
        text = json.dumps({"format": _FORMAT, "version": _VERSION, **parts}, indent=2)
        with replacing(path) as scratch:
            scratch.write_text(text + "\n", "utf-8")

    @staticmethod
    def check_target(path: PathLike) -> None:
        """Raise if `save` would refuse this path."""
        path = checks.path("path", path)
        check_destinations(path)
        with suppress(OptionError):
            if not path.exists() or _read_object(path, "It").get("format") == _FORMAT:
                return
        raise OptionError(f"{quoted(path)} exists and is not a tuning file, so it is not replaced.")


def with_tuning(
    options: SessionOptions, path: PathLike, model: Data, on: Runtime
) -> SessionOptions:
    """The file's options, under those that were set by name."""
    tuning = Tuning.load(path)
    differences = [
        f"{name} {repr(tuning.machine.get(name))[:80]}, not {here!r}"
        for name, here in _machine(on).items()
        if tuning.machine.get(name) != here
    ]
    if tuning.model.get("fingerprint") != _fingerprint(model):
        differences.insert(0, f"another model, {repr(tuning.model.get('name'))[:80]}")
    if differences:
        message = "The tuning file %r may not suit: it was made for %s."
        logger().warning(message, os.fspath(path), "; ".join(differences))
    tuned = dict(tuning.options)
    if options.device_policy:  # the caller's other way to choose providers
        tuned.pop("providers", None)
    return SessionOptions(**tuned | vars(options))


def _read_object(path: Path, label: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise OptionError(f"{label} cannot be read: {reason}.") from None
    if len(data) > _LARGEST_FILE:
        raise OptionError(f"{label} is over 1 MiB, which no tuning file is.")
    try:
        stored = parse_json(data)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{label} is damaged, or is not JSON: {error}.") from None
    return stored if isinstance(stored, dict) else {}


def _fingerprint(model: Data) -> str:
    """Of samples: hashing a whole model would cost more than a cached load does."""
    starts = range(0, len(model), max(_SAMPLE_SIZE, len(model) // _SAMPLES))
    samples = b"".join(model[start : start + _SAMPLE_SIZE] for start in starts)
    return f"{len(model)}-{sha256(samples)[:16]}"


def _machine(runtime: Runtime) -> dict[str, Any]:
    return {"processor": processor_name(), "cores": default_threads(), "runtime": runtime.version}
