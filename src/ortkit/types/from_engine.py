"""Copy type information out of the engine."""

from ortkit.capi import Api
from ortkit.capi.cdata import CData, constant, decode, ffi
from ortkit.types import elements
from ortkit.types.descriptions import (
    Dimension,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    ValueType,
)
from ortkit.types.elements import Element


def read_layout(api: Api, info: CData) -> tuple[Element, tuple[int, ...]]:
    """From an `OrtTensorTypeAndShapeInfo`. A free dimension is -1."""
    dims = ffi.new("int64_t[]", api.checked.GetDimensionsCount(info))
    api.checked.GetDimensions(info, dims, len(dims))
    return elements.numbered(api.checked.GetTensorElementType(info)), tuple(dims)


def read_type(api: Api, info: CData, in_file: ValueType | None = None) -> ValueType:
    """From an `OrtTypeInfo`.

    `in_file` fills the C API's gaps: the denotations of dimensions, the names of opaque types,
    optionals before API 15, and the difference between a scalar and an unknown rank before 24.
    """
    checked = api.checked
    kind = checked.GetOnnxTypeFromTypeInfo(info)
    denotation = decode(checked.GetDenotationFromTypeInfo(info)[0])

    def nested(owned: CData, attribute: str) -> ValueType:
        with api.owning(owned):
            return read_type(api, owned, getattr(in_file, attribute, None))

    # A cast to the wrong kind returns NULL with no error, and its result must not be released.
    if kind in (constant("ONNX_TYPE_TENSOR"), constant("ONNX_TYPE_SPARSETENSOR")):
        shaped = TensorType if kind == constant("ONNX_TYPE_TENSOR") else SparseTensorType
        if tensor := checked.CastTypeInfoToTensorInfo(info):
            element, shape = read_shape(api, tensor, in_file)
            meanings = getattr(in_file, "dim_denotations", ())
            return shaped(element.name, shape, denotation=denotation, dim_denotations=meanings)
    elif kind == constant("ONNX_TYPE_SEQUENCE"):
        item = checked.GetSequenceElementType(checked.CastTypeInfoToSequenceTypeInfo(info))
        return SequenceType(nested(item, "element"), denotation=denotation)
    elif kind == constant("ONNX_TYPE_MAP"):
        mapping = checked.CastTypeInfoToMapTypeInfo(info)
        key = elements.numbered(checked.GetMapKeyType(mapping)).dtype
        value = nested(checked.GetMapValueType(mapping), "value")
        return MapType(key, value, denotation=denotation)
    elif kind == constant("ONNX_TYPE_OPTIONAL") and hasattr(api, "GetOptionalContainedTypeInfo"):
        item = checked.GetOptionalContainedTypeInfo(checked.CastTypeInfoToOptionalTypeInfo(info))
        return OptionalType(nested(item, "element"), denotation=denotation)
    return in_file or OpaqueType(denotation=denotation)


def read_shape(
    api: Api, tensor: CData, in_file: ValueType | None
) -> tuple[Element, list[Dimension] | None]:
    element, dims = read_layout(api, tensor)
    if not dims and hasattr(api, "TensorTypeAndShape_HasShape"):
        return element, [] if api.TensorTypeAndShape_HasShape(tensor) else None
    if not dims:
        return element, [] if getattr(in_file, "shape", None) == () else None
    names = ffi.new("char*[]", len(dims))
    api.checked.GetSymbolicDimensions(tensor, names, len(dims))
    return element, [
        size if size >= 0 else decode(name) or None for size, name in zip(dims, names, strict=True)
    ]
