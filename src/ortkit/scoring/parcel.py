"""Sending a model to another process, or another machine."""

import pickle
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Self, cast

import ortkit
from ortkit.analysis.model_spec import ModelSpec
from ortkit.scoring.scorer import open_for_scoring


def packed(model: ModelSpec | ortkit.Session) -> "Parcel | bytes":
    """A session becomes its pickle, so that it is not loaded each time that it arrives."""
    return Parcel.of(model) if isinstance(model, ModelSpec) else pickle.dumps(model)


def unpacked(model: "Parcel | bytes", threads: int | None) -> ortkit.Session:
    """A new session. One that was pickled has its own threads."""
    if isinstance(model, bytes):
        return cast(ortkit.Session, pickle.loads(model))
    # Removed at once, since a worker that is killed could not remove it later.
    with tempfile.TemporaryDirectory(prefix="ortkit-", ignore_cleanup_errors=True) as folder:
        return open_for_scoring(replace(model.unpack(Path(folder)), threads=threads))


@dataclass(frozen=True)
class Parcel:
    """A model with the contents of all its files, for a machine that has none of them."""

    spec: ModelSpec
    """Where it names a file of the parcel, the name is a key of `files`."""
    files: dict[str, bytes] = field(repr=False)

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        files: dict[str, bytes] = {}
        names: dict[Path, str] = {}

        def add(path: Path) -> str:
            name = names.setdefault(path.resolve(), f"{len(names)}/{path.name}")
            files[name] = path.read_bytes()
            return name

        def operators(reference: str) -> str:
            source, selector = _split(reference)
            path = Path(source if source.endswith(".py") else f"{source}.py").expanduser()
            return add(path) + selector if path.is_file() else reference

        path = spec.path()
        model = add(path)
        for location in map(PurePath, ortkit.read_header(files[model]).external_files):
            # The engine refuses a location outside the model's folder.
            if not location.anchor and ".." not in location.parts:
                files[f"0/{location.as_posix()}"] = (path.parent / location).read_bytes()
        ops = tuple(map(operators, spec.ops))
        libraries = tuple(add(Path(n)) if Path(n).is_file() else n for n in spec.op_libraries)
        tuning = spec.tuning and add(Path(spec.tuning))
        return cls(
            replace(spec, tuning=tuning, model=model, ops=ops, op_libraries=libraries), files
        )

    def unpack(self, folder: Path) -> ModelSpec:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

        def placed(name: str) -> str:
            return str(folder / name) if name in self.files else name

        return replace(
            self.spec,
            model=placed(self.spec.model),
            tuning=self.spec.tuning and placed(self.spec.tuning),
            ops=tuple(placed(source) + rest for source, rest in map(_split, self.spec.ops)),
            op_libraries=tuple(map(placed, self.spec.op_libraries)),
        )


def _split(reference: str) -> tuple[str, str]:
    """A module or file, and the `:name` that may follow it."""
    source, colon, name = reference.rpartition(":")
    return (source, colon + name) if colon and name.isidentifier() else (reference, "")
