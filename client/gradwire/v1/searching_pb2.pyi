from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TopKV2Request(_message.Message):
    __slots__ = ("input", "k", "sorted", "index_type")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    SORTED_FIELD_NUMBER: _ClassVar[int]
    INDEX_TYPE_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    k: _tensor_pb2.Tensor
    sorted: bool
    index_type: _tensor_pb2.DataType
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sorted: bool = ..., index_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ...) -> None: ...

class TopKV2Response(_message.Message):
    __slots__ = ("values", "indices")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    values: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    def __init__(self, values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class WhereRequest(_message.Message):
    __slots__ = ("condition",)
    CONDITION_FIELD_NUMBER: _ClassVar[int]
    condition: _tensor_pb2.Tensor
    def __init__(self, condition: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class WhereResponse(_message.Message):
    __slots__ = ("index",)
    INDEX_FIELD_NUMBER: _ClassVar[int]
    index: _tensor_pb2.Tensor
    def __init__(self, index: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LowerBoundRequest(_message.Message):
    __slots__ = ("sorted_inputs", "values", "out_type")
    SORTED_INPUTS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    OUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    sorted_inputs: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    out_type: _tensor_pb2.DataType
    def __init__(self, sorted_inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ...) -> None: ...

class LowerBoundResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UpperBoundRequest(_message.Message):
    __slots__ = ("sorted_inputs", "values", "out_type")
    SORTED_INPUTS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    OUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    sorted_inputs: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    out_type: _tensor_pb2.DataType
    def __init__(self, sorted_inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ...) -> None: ...

class UpperBoundResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
