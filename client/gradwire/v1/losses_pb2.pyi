from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SoftmaxRequest(_message.Message):
    __slots__ = ("logits",)
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    logits: _tensor_pb2.Tensor
    def __init__(self, logits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftmaxResponse(_message.Message):
    __slots__ = ("softmax",)
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    softmax: _tensor_pb2.Tensor
    def __init__(self, softmax: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LogSoftmaxRequest(_message.Message):
    __slots__ = ("logits",)
    LOGITS_FIELD_NUMBER: _ClassVar[int]
    logits: _tensor_pb2.Tensor
    def __init__(self, logits: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LogSoftmaxResponse(_message.Message):
    __slots__ = ("logsoftmax",)
    LOGSOFTMAX_FIELD_NUMBER: _ClassVar[int]
    logsoftmax: _tensor_pb2.Tensor
    def __init__(self, logsoftmax: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftmaxCrossEntropyWithLogitsRequest(_message.Message):
    __slots__ = ("features", "labels")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    labels: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., labels: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftmaxCrossEntropyWithLogitsResponse(_message.Message):
    __slots__ = ("loss", "backprop")
    LOSS_FIELD_NUMBER: _ClassVar[int]
    BACKPROP_FIELD_NUMBER: _ClassVar[int]
    loss: _tensor_pb2.Tensor
    backprop: _tensor_pb2.Tensor
    def __init__(self, loss: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSoftmaxCrossEntropyWithLogitsRequest(_message.Message):
    __slots__ = ("features", "labels")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    labels: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., labels: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSoftmaxCrossEntropyWithLogitsResponse(_message.Message):
    __slots__ = ("loss", "backprop")
    LOSS_FIELD_NUMBER: _ClassVar[int]
    BACKPROP_FIELD_NUMBER: _ClassVar[int]
    loss: _tensor_pb2.Tensor
    backprop: _tensor_pb2.Tensor
    def __init__(self, loss: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
