"""ONNX's field numbers, under the names that `onnx.proto` gives them. No other file has any."""


class ModelProto:
    ir_version = 1
    producer_name = 2
    domain = 4
    model_version = 5
    doc_string = 6
    graph = 7
    opset_import = 8
    metadata_props = 14
    functions = 25


class OperatorSetIdProto:
    domain = 1
    version = 2


class FunctionProto:
    node = 7


class GraphProto:
    node = 1
    name = 2
    initializer = 5
    input = 11
    output = 12
    value_info = 13
    sparse_initializer = 15


class NodeProto:
    input = 1
    output = 2
    name = 3
    op_type = 4
    attribute = 5
    domain = 7


class AttributeProto:
    name = 1
    i = 3
    t = 5
    g = 6
    floats = 7
    ints = 8
    strings = 9
    tensors = 10
    graphs = 11
    tp = 14
    type = 20
    sparse_tensor = 22
    sparse_tensors = 23

    # The values of `type`.
    FLOAT, INT, STRING, FLOATS, INTS, STRINGS = 1, 2, 3, 6, 7, 8


class TensorProto:
    dims = 1
    data_type = 2
    string_data = 6
    name = 8
    raw_data = 9
    external_data = 13
    data_location = 14

    # A value of `data_location`.
    EXTERNAL = 1


class SparseTensorProto:
    values = 1
    indices = 2


class StringStringEntryProto:
    key = 1
    value = 2


class ValueInfoProto:
    name = 1
    type = 2


class TypeProto:
    tensor_type = 1
    sequence_type = 4
    map_type = 5
    denotation = 6
    opaque_type = 7
    sparse_tensor_type = 8
    optional_type = 9

    class Tensor:  # and SparseTensor
        elem_type = 1
        shape = 2

    class Sequence:  # and Optional
        elem_type = 1

    class Map:
        key_type = 1
        value_type = 2

    class Opaque:
        domain = 1
        name = 2


class TensorShapeProto:
    dim = 1

    class Dimension:
        dim_value = 1
        dim_param = 2
        denotation = 3
