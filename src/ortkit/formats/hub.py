"""Models on the Hugging Face Hub, by their ``hf://`` addresses."""

import functools
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from ortkit._base.files import HUB, mapped
from ortkit._base.wording import import_extra
from ortkit.errors import InvalidGraphError, NoSuchFileError, OptionError
from ortkit.formats import outline

# The hub's own grammar. Only its two special kinds of revision may have a bare slash.
_ADDRESS = r"""(?x)
    (?: (?P<kind> model | dataset | space ) s/ )?+
    (?P<repository> [^/@]+ / [^/@]+ )
    (?: @ (?P<revision> (?> refs/pr/\d+ | refs/convert/[\w.-]+ | [^/]+ ) ) )?
    / (?P<file> [^/]+ (?: / [^/]+ )* )
"""


def fetch(address: str) -> Path:
    """Download a model and its external data to the hub's cache."""
    if not (parts := re.fullmatch(_ADDRESS, address.removeprefix(HUB))):
        raise OptionError(f"Expected hf://owner/repo/file; got {address!r}.")
    download = functools.partial(_download, parts["kind"] or "model", parts["repository"])
    file = parts["file"]
    model = download(unquote(parts["revision"] or "") or None, file)
    commit = model.parents[file.count("/")].name  # the weights must be of the same revision
    for location in _files_of(model):
        if posixpath.isabs(location) or ".." in location.replace("\\", "/").split("/"):
            raise InvalidGraphError(f"The weights {location!r} leave the model's folder.")
        download(commit, posixpath.normpath(posixpath.join(posixpath.dirname(file), location)))
    return model


def _files_of(model: Path) -> list[str]:
    with suppress(ValueError), mapped(model) as data:  # the load will explain a damaged one
        return sorted({each.location for each in outline.references(data)})
    return []


def _download(kind: str, repository: str, revision: str | None, file: str) -> Path:
    client = import_extra("huggingface_hub", extra="hub", purpose="An hf:// model")
    try:
        return Path(client.hf_hub_download(repository, file, repo_type=kind, revision=revision))
    except Exception as error:  # the client raises those of whichever HTTP library it uses
        raise NoSuchFileError(f"Cannot fetch {file!r} of {repository}. {error}") from error
