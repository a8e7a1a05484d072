"""Models on the Hugging Face Hub, by their ``hf://`` addresses."""

import functools
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

import ortkit
from ortkit._base.wording import import_extra

SCHEME = "hf://"

# The hub's own grammar. Only its two special kinds of revision may have a bare slash.
_ADDRESS = r"""(?x)
    (?: (?P<kind> model | dataset | space ) s/ )?+
    (?P<repository> [^/@]+ / [^/@]+ )
    (?: @ (?P<revision> (?> refs/pr/\d+ | refs/convert/[\w.-]+ | [^/]+ ) ) )?
    / (?P<file> [^/]+ (?: / [^/]+ )* )
"""


@functools.cache
def fetch(address: str) -> Path:
    """Download a model and its external data to the hub's cache."""
    if not (parts := re.fullmatch(_ADDRESS, address.removeprefix(SCHEME))):
        raise ortkit.OptionError(f"Expected hf://owner/repo/file; got {address!r}.")
    download = functools.partial(_download, parts["kind"] or "model", parts["repository"])
    file = parts["file"]
    model = download(unquote(parts["revision"] or "") or None, file)
    commit = model.parents[file.count("/")].name  # the weights must be of the same revision
    for location in ortkit.read_header(model).external_files:
        if posixpath.isabs(location) or ".." in location.replace("\\", "/").split("/"):
            raise ortkit.InvalidGraphError(f"The weights {location!r} leave the model's folder.")
        download(commit, posixpath.normpath(posixpath.join(posixpath.dirname(file), location)))
    return model


def _download(kind: str, repository: str, revision: str | None, file: str) -> Path:
    client = import_extra("huggingface_hub", extra="hub", purpose="An hf:// model")
    try:
        return Path(client.hf_hub_download(repository, file, repo_type=kind, revision=revision))
    except Exception as error:  # the client raises those of whichever HTTP library it uses
        raise ortkit.NoSuchFileError(f"Cannot fetch {file!r} of {repository}. {error}") from error
