from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FakeQuantWithMinMaxArgsRequest(_message.Message):
    __slots__ = ("inputs", "min", "max", "num_bits", "narrow_range")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    inputs: _tensor_pb2.Tensor
    min: float
    max: float
    num_bits: int
    narrow_range: bool
    def __init__(self, inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., num_bits: _Optional[int] = ..., narrow_range: bool = ...) -> None: ...

class FakeQuantWithMinMaxArgsResponse(_message.Message):
    __slots__ = ("outputs",)
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _tensor_pb2.Tensor
    def __init__(self, outputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class FakeQuantWithMinMaxArgsGradientRequest(_message.Message):
    __slots__ = ("gradients", "inputs", "min", "max", "num_bits", "narrow_range")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    inputs: _tensor_pb2.Tensor
    min: float
    max: float
    num_bits: int
    narrow_range: bool
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., num_bits: _Optional[int] = ..., narrow_range: bool = ...) -> None: ...

class FakeQuantWithMinMaxArgsGradientResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class FakeQuantWithMinMaxVarsRequest(_message.Message):
    __slots__ = ("inputs", "min", "max", "num_bits", "narrow_range")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    inputs: _tensor_pb2.Tensor
    min: _tensor_pb2.Tensor
    max: _tensor_pb2.Tensor
    num_bits: int
    narrow_range: bool
    def __init__(self, inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_bits: _Optional[int] = ..., narrow_range: bool = ...) -> None: ...

class FakeQuantWithMinMaxVarsResponse(_message.Message):
    __slots__ = ("outputs",)
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _tensor_pb2.Tensor
    def __init__(self, outputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class FakeQuantWithMinMaxVarsGradientRequest(_message.Message):
    __slots__ = ("gradients", "inputs", "min", "max", "num_bits", "narrow_range")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    inputs: _tensor_pb2.Tensor
    min: _tensor_pb2.Tensor
    max: _tensor_pb2.Tensor
    num_bits: int
    narrow_range: bool
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_bits: _Optional[int] = ..., narrow_range: bool = ...) -> None: ...

class FakeQuantWithMinMaxVarsGradientResponse(_message.Message):
    __slots__ = ("backprops_wrt_input", "backprop_wrt_min", "backprop_wrt_max")
    BACKPROPS_WRT_INPUT_FIELD_NUMBER: _ClassVar[int]
    BACKPROP_WRT_MIN_FIELD_NUMBER: _ClassVar[int]
    BACKPROP_WRT_MAX_FIELD_NUMBER: _ClassVar[int]
    backprops_wrt_input: _tensor_pb2.Tensor
    backprop_wrt_min: _tensor_pb2.Tensor
    backprop_wrt_max: _tensor_pb2.Tensor
    def __init__(self, backprops_wrt_input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., backprop_wrt_min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., backprop_wrt_max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class FakeQuantWithMinMaxVarsPerChannelRequest(_message.Message):
    __slots__ = ("inputs", "min", "max", "num_bits", "narrow_range")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    inputs: _tensor_pb2.Tensor
    min: _tensor_pb2.Tensor
    max: _tensor_pb2.Tensor
    num_bits: int
    narrow_range: bool
    def __init__(self, inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_bits: _Optional[int] = ..., narrow_range: bool = ...) -> None: ...

class FakeQuantWithMinMaxVarsPerChannelResponse(_message.Message):
    __slots__ = ("outputs",)
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _tensor_pb2.Tensor
    def __init__(self, outputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class FakeQuantWithMinMaxVarsPerChannelGradientRequest(_message.Message):
    __slots__ = ("gradients", "inputs", "min", "max", "num_bits", "narrow_range")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    inputs: _tensor_pb2.Tensor
    min: _tensor_pb2.Tensor
    max: _tensor_pb2.Tensor
    num_bits: int
    narrow_range: bool
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., inputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_bits: _Optional[int] = ..., narrow_range: bool = ...) -> None: ...

class FakeQuantWithMinMaxVarsPerChannelGradientResponse(_message.Message):
    __slots__ = ("backprops_wrt_input", "backprop_wrt_min", "backprop_wrt_max")
    BACKPROPS_WRT_INPUT_FIELD_NUMBER: _ClassVar[int]
    BACKPROP_WRT_MIN_FIELD_NUMBER: _ClassVar[int]
    BACKPROP_WRT_MAX_FIELD_NUMBER: _ClassVar[int]
    backprops_wrt_input: _tensor_pb2.Tensor
    backprop_wrt_min: _tensor_pb2.Tensor
    backprop_wrt_max: _tensor_pb2.Tensor
    def __init__(self, backprops_wrt_input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., backprop_wrt_min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., backprop_wrt_max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
