from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Conv2DRequest(_message.Message):
    __slots__ = ("input", "filter", "strides", "padding", "explicit_paddings", "data_format", "dilations")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DILATIONS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    filter: _tensor_pb2.Tensor
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    dilations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., filter: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ..., dilations: _Optional[_Iterable[int]] = ...) -> None: ...

class Conv2DResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Conv2DBackpropInputRequest(_message.Message):
    __slots__ = ("input_sizes", "filter", "out_backprop", "strides", "padding", "explicit_paddings", "data_format", "dilations")
    INPUT_SIZES_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    OUT_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DILATIONS_FIELD_NUMBER: _ClassVar[int]
    input_sizes: _tensor_pb2.Tensor
    filter: _tensor_pb2.Tensor
    out_backprop: _tensor_pb2.Tensor
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    dilations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input_sizes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., filter: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ..., dilations: _Optional[_Iterable[int]] = ...) -> None: ...

class Conv2DBackpropInputResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Conv2DBackpropFilterRequest(_message.Message):
    __slots__ = ("input", "filter_sizes", "out_backprop", "strides", "padding", "explicit_paddings", "data_format", "dilations")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILTER_SIZES_FIELD_NUMBER: _ClassVar[int]
    OUT_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DILATIONS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    filter_sizes: _tensor_pb2.Tensor
    out_backprop: _tensor_pb2.Tensor
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    dilations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., filter_sizes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ..., dilations: _Optional[_Iterable[int]] = ...) -> None: ...

class Conv2DBackpropFilterResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class DepthwiseConv2dNativeRequest(_message.Message):
    __slots__ = ("input", "filter", "strides", "padding", "explicit_paddings", "data_format", "dilations")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DILATIONS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    filter: _tensor_pb2.Tensor
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    dilations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., filter: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ..., dilations: _Optional[_Iterable[int]] = ...) -> None: ...

class DepthwiseConv2dNativeResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class DepthwiseConv2dNativeBackpropInputRequest(_message.Message):
    __slots__ = ("input_sizes", "filter", "out_backprop", "strides", "padding", "explicit_paddings", "data_format", "dilations")
    INPUT_SIZES_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    OUT_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DILATIONS_FIELD_NUMBER: _ClassVar[int]
    input_sizes: _tensor_pb2.Tensor
    filter: _tensor_pb2.Tensor
    out_backprop: _tensor_pb2.Tensor
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    dilations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input_sizes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., filter: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ..., dilations: _Optional[_Iterable[int]] = ...) -> None: ...

class DepthwiseConv2dNativeBackpropInputResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class DepthwiseConv2dNativeBackpropFilterRequest(_message.Message):
    __slots__ = ("input", "filter_sizes", "out_backprop", "strides", "padding", "explicit_paddings", "data_format", "dilations")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILTER_SIZES_FIELD_NUMBER: _ClassVar[int]
    OUT_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DILATIONS_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    filter_sizes: _tensor_pb2.Tensor
    out_backprop: _tensor_pb2.Tensor
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    dilations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., filter_sizes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ..., dilations: _Optional[_Iterable[int]] = ...) -> None: ...

class DepthwiseConv2dNativeBackpropFilterResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
