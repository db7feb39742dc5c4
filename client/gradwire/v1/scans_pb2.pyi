from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CumsumRequest(_message.Message):
    __slots__ = ("x", "axis", "exclusive", "reverse")
    X_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    exclusive: bool
    reverse: bool
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exclusive: bool = ..., reverse: bool = ...) -> None: ...

class CumsumResponse(_message.Message):
    __slots__ = ("out",)
    OUT_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CumprodRequest(_message.Message):
    __slots__ = ("x", "axis", "exclusive", "reverse")
    X_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    exclusive: bool
    reverse: bool
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exclusive: bool = ..., reverse: bool = ...) -> None: ...

class CumprodResponse(_message.Message):
    __slots__ = ("out",)
    OUT_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CumulativeLogsumexpRequest(_message.Message):
    __slots__ = ("x", "axis", "exclusive", "reverse")
    X_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    exclusive: bool
    reverse: bool
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exclusive: bool = ..., reverse: bool = ...) -> None: ...

class CumulativeLogsumexpResponse(_message.Message):
    __slots__ = ("out",)
    OUT_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LinearRecurrenceRequest(_message.Message):
    __slots__ = ("factors", "terms", "axis", "reverse")
    FACTORS_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    factors: _tensor_pb2.Tensor
    terms: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    reverse: bool
    def __init__(self, factors: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., terms: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., reverse: bool = ...) -> None: ...

class LinearRecurrenceResponse(_message.Message):
    __slots__ = ("out",)
    OUT_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
