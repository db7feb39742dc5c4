from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SumRequest(_message.Message):
    __slots__ = ("input", "axis", "keep_dims")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    keep_dims: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_dims: bool = ...) -> None: ...

class SumResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MeanRequest(_message.Message):
    __slots__ = ("input", "axis", "keep_dims")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    keep_dims: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_dims: bool = ...) -> None: ...

class MeanResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ProdRequest(_message.Message):
    __slots__ = ("input", "axis", "keep_dims")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    keep_dims: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_dims: bool = ...) -> None: ...

class ProdResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MaxRequest(_message.Message):
    __slots__ = ("input", "axis", "keep_dims")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    keep_dims: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_dims: bool = ...) -> None: ...

class MaxResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MinRequest(_message.Message):
    __slots__ = ("input", "axis", "keep_dims")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIMS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    keep_dims: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_dims: bool = ...) -> None: ...

class MinResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ArgMaxRequest(_message.Message):
    __slots__ = ("input", "dimension", "output_type")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIMENSION_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dimension: _tensor_pb2.Tensor
    output_type: _tensor_pb2.DataType
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dimension: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ...) -> None: ...

class ArgMaxResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SumToShapeRequest(_message.Message):
    __slots__ = ("input", "shape")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    shape: _tensor_pb2.Tensor
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shape: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SumToShapeResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
