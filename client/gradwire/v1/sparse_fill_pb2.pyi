from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SparseFillEmptyRowsRequest(_message.Message):
    __slots__ = ("indices", "values", "dense_shape", "default_value")
    INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DENSE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
    indices: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    dense_shape: _tensor_pb2.Tensor
    default_value: _tensor_pb2.Tensor
    def __init__(self, indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dense_shape: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., default_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseFillEmptyRowsResponse(_message.Message):
    __slots__ = ("output_indices", "output_values", "empty_row_indicator", "reverse_index_map")
    OUTPUT_INDICES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_VALUES_FIELD_NUMBER: _ClassVar[int]
    EMPTY_ROW_INDICATOR_FIELD_NUMBER: _ClassVar[int]
    REVERSE_INDEX_MAP_FIELD_NUMBER: _ClassVar[int]
    output_indices: _tensor_pb2.Tensor
    output_values: _tensor_pb2.Tensor
    empty_row_indicator: _tensor_pb2.Tensor
    reverse_index_map: _tensor_pb2.Tensor
    def __init__(self, output_indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., empty_row_indicator: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., reverse_index_map: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseFillEmptyRowsGradRequest(_message.Message):
    __slots__ = ("reverse_index_map", "grad_values")
    REVERSE_INDEX_MAP_FIELD_NUMBER: _ClassVar[int]
    GRAD_VALUES_FIELD_NUMBER: _ClassVar[int]
    reverse_index_map: _tensor_pb2.Tensor
    grad_values: _tensor_pb2.Tensor
    def __init__(self, reverse_index_map: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad_values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseFillEmptyRowsGradResponse(_message.Message):
    __slots__ = ("d_values", "d_default_value")
    D_VALUES_FIELD_NUMBER: _ClassVar[int]
    D_DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
    d_values: _tensor_pb2.Tensor
    d_default_value: _tensor_pb2.Tensor
    def __init__(self, d_values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., d_default_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
