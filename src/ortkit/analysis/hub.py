"""Models on the Hugging Face hub."""

import functools
import posixpath
from pathlib import Path

import ortkit
from ortkit._base.wording import import_extra

SCHEME = "hf://"


@functools.cache
def fetch(address: str) -> Path:
    """Download ``hf://owner/repo[@revision]/file`` and its external data to the hub's cache."""
    parts = address.removeprefix(SCHEME).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ortkit.OptionError(f"expected hf://owner/repo/file, got {address!r}")
    owner, (name, _, revision), file = parts[0], parts[1].partition("@"), parts[2]
    model = _download(f"{owner}/{name}", revision or None, file)
    commit = model.parents[file.count("/")].name  # the weights must be of the same revision
    for location in ortkit.read_header(model).external_files:
        if posixpath.isabs(location) or ".." in location.replace("\\", "/").split("/"):
            raise ortkit.InvalidGraphError(f"external data {location!r} leaves the model's folder")
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
        _download(f"{owner}/{name}", commit, beside)
    return model


def _download(repository: str, revision: str | None, file: str) -> Path:
    client = import_extra("huggingface_hub", extra="hub", purpose="An hf:// model")
    try:
        return Path(client.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the client raises those of whichever HTTP library it uses
        raise ortkit.NoSuchFileError(f"cannot fetch {file!r} of {repository}: {error}") from error
