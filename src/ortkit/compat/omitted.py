"""Official classes that are left out. Each can be imported, and says why when it is used."""

from __future__ import annotations

from typing import NoReturn

from ortkit.compat.exceptions import left_out


class _Omitted(type):
    _reason: str

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        raise left_out(cls.__name__, cls._reason)

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):  # what `inspect` and `typing` ask of any class
            raise AttributeError(name)
        raise left_out(cls.__name__, cls._reason)


def _omit(name: str, reason: str) -> type:
    return _Omitted(name, (), {"_reason": reason, "__module__": __name__})


_PACKAGES = "ortkit has no model packages, so load the variant's model file"
_CALLBACKS = "keep EP context data in a file"

ModelPackage = _omit("ModelPackage", _PACKAGES)
ModelPackageComponentContext = _omit("ModelPackageComponentContext", _PACKAGES)
ModelPackageContext = _omit("ModelPackageContext", _PACKAGES)
ModelPackageOptions = _omit("ModelPackageOptions", _PACKAGES)
ModelPackageWriteMode = _omit("ModelPackageWriteMode", _PACKAGES)
OrtEpContextData = _omit("OrtEpContextData", _CALLBACKS)
OrtEpContextDataBuffer = _omit("OrtEpContextDataBuffer", _CALLBACKS)
OrtExternalInitializerInfo = _omit(
    "OrtExternalInitializerInfo", "use external_initializers_file_path"
)
OrtSyncStream = _omit("OrtSyncStream", "every copy waits for its end")
SessionIOBinding = _omit("SessionIOBinding", "use IOBinding")
