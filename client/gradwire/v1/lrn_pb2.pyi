from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LRNRequest(_message.Message):
    __slots__ = ("input", "depth_radius", "bias", "alpha", "beta", "data_format")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_RADIUS_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    depth_radius: int
    bias: float
    alpha: float
    beta: float
    data_format: str
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., depth_radius: _Optional[int] = ..., bias: _Optional[float] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., data_format: _Optional[str] = ...) -> None: ...

class LRNResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LRNGradRequest(_message.Message):
    __slots__ = ("input_grads", "input_image", "output_image", "depth_radius", "bias", "alpha", "beta", "data_format")
    INPUT_GRADS_FIELD_NUMBER: _ClassVar[int]
    INPUT_IMAGE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_IMAGE_FIELD_NUMBER: _ClassVar[int]
    DEPTH_RADIUS_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    input_grads: _tensor_pb2.Tensor
    input_image: _tensor_pb2.Tensor
    output_image: _tensor_pb2.Tensor
    depth_radius: int
    bias: float
    alpha: float
    beta: float
    data_format: str
    def __init__(self, input_grads: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_image: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_image: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., depth_radius: _Optional[int] = ..., bias: _Optional[float] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., data_format: _Optional[str] = ...) -> None: ...

class LRNGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LRNWindowSumRequest(_message.Message):
    __slots__ = ("input", "depth_radius", "data_format")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_RADIUS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    depth_radius: int
    data_format: str
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., depth_radius: _Optional[int] = ..., data_format: _Optional[str] = ...) -> None: ...

class LRNWindowSumResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
