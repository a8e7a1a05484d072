"""The C API's dictionaries."""

from __future__ import annotations

from ortkit.capi.api import Api
from ortkit.capi.cdata import CData, decode


def read_pairs(api: Api, pairs: CData) -> dict[str, str]:
    """A copy of a borrowed `OrtKeyValuePairs`."""
    keys, values, count = api.checked.GetKeyValuePairs(pairs) if pairs else ((), (), 0)
    return {decode(keys[index]): decode(values[index]) for index in range(count)}
