from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class QuantizeAndDequantizeV4Request(_message.Message):
    __slots__ = ("input", "input_min", "input_max", "signed_input", "num_bits", "range_given", "round_mode", "narrow_range", "axis")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_MIN_FIELD_NUMBER: _ClassVar[int]
    INPUT_MAX_FIELD_NUMBER: _ClassVar[int]
    SIGNED_INPUT_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    RANGE_GIVEN_FIELD_NUMBER: _ClassVar[int]
    ROUND_MODE_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    input_min: _tensor_pb2.Tensor
    input_max: _tensor_pb2.Tensor
    signed_input: bool
    num_bits: int
    range_given: bool
    round_mode: str
    narrow_range: bool
    axis: int
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., signed_input: bool = ..., num_bits: _Optional[int] = ..., range_given: bool = ..., round_mode: _Optional[str] = ..., narrow_range: bool = ..., axis: _Optional[int] = ...) -> None: ...

class QuantizeAndDequantizeV4Response(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class QuantizeAndDequantizeV4GradRequest(_message.Message):
    __slots__ = ("gradients", "input", "input_min", "input_max", "axis")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_MIN_FIELD_NUMBER: _ClassVar[int]
    INPUT_MAX_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    input: _tensor_pb2.Tensor
    input_min: _tensor_pb2.Tensor
    input_max: _tensor_pb2.Tensor
    axis: int
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[int] = ...) -> None: ...

class QuantizeAndDequantizeV4GradResponse(_message.Message):
    __slots__ = ("input_backprop", "input_min_backprop", "input_max_backprop")
    INPUT_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    INPUT_MIN_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    INPUT_MAX_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    input_backprop: _tensor_pb2.Tensor
    input_min_backprop: _tensor_pb2.Tensor
    input_max_backprop: _tensor_pb2.Tensor
    def __init__(self, input_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_min_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_max_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class QuantizeAndDequantizeV2Request(_message.Message):
    __slots__ = ("input", "input_min", "input_max", "signed_input", "num_bits", "range_given", "round_mode", "narrow_range", "axis")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_MIN_FIELD_NUMBER: _ClassVar[int]
    INPUT_MAX_FIELD_NUMBER: _ClassVar[int]
    SIGNED_INPUT_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    RANGE_GIVEN_FIELD_NUMBER: _ClassVar[int]
    ROUND_MODE_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    input_min: _tensor_pb2.Tensor
    input_max: _tensor_pb2.Tensor
    signed_input: bool
    num_bits: int
    range_given: bool
    round_mode: str
    narrow_range: bool
    axis: int
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., signed_input: bool = ..., num_bits: _Optional[int] = ..., range_given: bool = ..., round_mode: _Optional[str] = ..., narrow_range: bool = ..., axis: _Optional[int] = ...) -> None: ...

class QuantizeAndDequantizeV2Response(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class QuantizeAndDequantizeV3Request(_message.Message):
    __slots__ = ("input", "input_min", "input_max", "num_bits", "signed_input", "range_given", "narrow_range", "axis")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_MIN_FIELD_NUMBER: _ClassVar[int]
    INPUT_MAX_FIELD_NUMBER: _ClassVar[int]
    NUM_BITS_FIELD_NUMBER: _ClassVar[int]
    SIGNED_INPUT_FIELD_NUMBER: _ClassVar[int]
    RANGE_GIVEN_FIELD_NUMBER: _ClassVar[int]
    NARROW_RANGE_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    input_min: _tensor_pb2.Tensor
    input_max: _tensor_pb2.Tensor
    num_bits: _tensor_pb2.Tensor
    signed_input: bool
    range_given: bool
    narrow_range: bool
    axis: int
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_min: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input_max: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_bits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., signed_input: bool = ..., range_given: bool = ..., narrow_range: bool = ..., axis: _Optional[int] = ...) -> None: ...

class QuantizeAndDequantizeV3Response(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
