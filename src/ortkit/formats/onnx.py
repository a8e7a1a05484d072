"""ONNX's fields, under the names that `onnx.proto` gives them. No other file has their numbers."""

from ortkit.formats.protobuf import Field, oneof


class ModelProto:
    ir_version = Field(1, "int64")
    producer_name = Field(2, "bytes")
    domain = Field(4, "bytes")
    model_version = Field(5, "int64")
    doc_string = Field(6, "bytes")
    graph = Field(7, "message")
    opset_import = Field(8, "message", repeated=True)
    metadata_props = Field(14, "message", repeated=True)
    functions = Field(25, "message", repeated=True)


class OperatorSetIdProto:
    domain = Field(1, "bytes")
    version = Field(2, "int64")


class FunctionProto:
    name = Field(1, "bytes")
    node = Field(7, "message", repeated=True)
    domain = Field(10, "bytes")
    attribute_proto = Field(11, "message", repeated=True)
    overload = Field(13, "bytes")


class GraphProto:
    node = Field(1, "message", repeated=True)
    name = Field(2, "bytes")
    initializer = Field(5, "message", repeated=True)
    input = Field(11, "message", repeated=True)
    output = Field(12, "message", repeated=True)
    value_info = Field(13, "message", repeated=True)
    sparse_initializer = Field(15, "message", repeated=True)


class NodeProto:
    input = Field(1, "bytes", repeated=True)
    output = Field(2, "bytes", repeated=True)
    name = Field(3, "bytes")
    op_type = Field(4, "bytes")
    attribute = Field(5, "message", repeated=True)
    doc_string = Field(6, "bytes")
    domain = Field(7, "bytes")
    overload = Field(8, "bytes")


class AttributeProto:
    name = Field(1, "bytes")
    f = Field(2, "float")
    i = Field(3, "int64")
    s = Field(4, "bytes")
    t = Field(5, "message")
    g = Field(6, "message")
    floats = Field(7, "float", repeated=True)
    ints = Field(8, "int64", repeated=True)
    strings = Field(9, "bytes", repeated=True)
    tensors = Field(10, "message", repeated=True)
    graphs = Field(11, "message", repeated=True)
    doc_string = Field(13, "bytes")
    tp = Field(14, "message")
    type_protos = Field(15, "message", repeated=True)
    type = Field(20, "int32", values=range(15))
    ref_attr_name = Field(21, "bytes")
    sparse_tensor = Field(22, "message")
    sparse_tensors = Field(23, "message", repeated=True)

    VALUES: tuple[Field, ...] = (f, i, s, t, g, tp, sparse_tensor)
    VALUES += (floats, ints, strings, tensors, graphs, type_protos, sparse_tensors)
    # The values of `type`.
    FLOAT, INT, STRING, TENSOR, FLOATS, INTS, STRINGS = 1, 2, 3, 4, 6, 7, 8


class TensorProto:
    dims = Field(1, "int64", repeated=True)
    data_type = Field(2, "int32")
    float_data = Field(4, "float", repeated=True)
    int32_data = Field(5, "int32", repeated=True)
    string_data = Field(6, "bytes", repeated=True)
    int64_data = Field(7, "int64", repeated=True)
    name = Field(8, "bytes")
    raw_data = Field(9, "bytes")
    double_data = Field(10, "double", repeated=True)
    uint64_data = Field(11, "int64", repeated=True)
    external_data = Field(13, "message", repeated=True)
    data_location = Field(14, "int32", values=range(2))

    # A value of `data_location`.
    EXTERNAL = 1


class SparseTensorProto:
    values = Field(1, "message")
    indices = Field(2, "message")


class StringStringEntryProto:
    key = Field(1, "bytes")
    value = Field(2, "bytes")


class ValueInfoProto:
    name = Field(1, "bytes")
    type = Field(2, "message")


class TypeProto:
    tensor_type = Field(1, "message")
    sequence_type = Field(4, "message")
    map_type = Field(5, "message")
    denotation = Field(6, "bytes")
    opaque_type = Field(7, "message")
    sparse_tensor_type = Field(8, "message")
    optional_type = Field(9, "message")
    value = oneof(
        tensor_type, sequence_type, map_type, opaque_type, sparse_tensor_type, optional_type
    )

    class Tensor:  # and SparseTensor
        elem_type = Field(1, "int32")
        shape = Field(2, "message")

    class Sequence:  # and Optional
        elem_type = Field(1, "message")

    class Map:
        key_type = Field(1, "int32")
        value_type = Field(2, "message")

    class Opaque:
        domain = Field(1, "bytes")
        name = Field(2, "bytes")


class TensorShapeProto:
    dim = Field(1, "message", repeated=True)

    class Dimension:
        dim_value = Field(1, "int64")
        dim_param = Field(2, "bytes")
        denotation = Field(3, "bytes")
        value = oneof(dim_value, dim_param)
