from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MaxPoolRequest(_message.Message):
    __slots__ = ("input", "ksize", "strides", "padding", "explicit_paddings", "data_format")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    KSIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    ksize: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ksize: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ...) -> None: ...

class MaxPoolResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MaxPoolGradRequest(_message.Message):
    __slots__ = ("orig_input", "orig_output", "grad", "ksize", "strides", "padding", "explicit_paddings", "data_format")
    ORIG_INPUT_FIELD_NUMBER: _ClassVar[int]
    ORIG_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    KSIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    EXPLICIT_PADDINGS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    orig_input: _tensor_pb2.Tensor
    orig_output: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    ksize: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    explicit_paddings: _containers.RepeatedScalarFieldContainer[int]
    data_format: str
    def __init__(self, orig_input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., orig_output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ksize: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., explicit_paddings: _Optional[_Iterable[int]] = ..., data_format: _Optional[str] = ...) -> None: ...

class MaxPoolGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MaxPoolGradGradRequest(_message.Message):
    __slots__ = ("orig_input", "orig_output", "grad", "ksize", "strides", "padding", "data_format")
    ORIG_INPUT_FIELD_NUMBER: _ClassVar[int]
    ORIG_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    KSIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    orig_input: _tensor_pb2.Tensor
    orig_output: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    ksize: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    data_format: str
    def __init__(self, orig_input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., orig_output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ksize: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., data_format: _Optional[str] = ...) -> None: ...

class MaxPoolGradGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AvgPoolRequest(_message.Message):
    __slots__ = ("value", "ksize", "strides", "padding", "data_format")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    KSIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    value: _tensor_pb2.Tensor
    ksize: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    data_format: str
    def __init__(self, value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ksize: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., data_format: _Optional[str] = ...) -> None: ...

class AvgPoolResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AvgPoolGradRequest(_message.Message):
    __slots__ = ("orig_input_shape", "grad", "ksize", "strides", "padding", "data_format")
    ORIG_INPUT_SHAPE_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    KSIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    orig_input_shape: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    ksize: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    padding: str
    data_format: str
    def __init__(self, orig_input_shape: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ksize: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., padding: _Optional[str] = ..., data_format: _Optional[str] = ...) -> None: ...

class AvgPoolGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
