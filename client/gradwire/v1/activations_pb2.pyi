from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ReluRequest(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReluResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReluGradRequest(_message.Message):
    __slots__ = ("gradients", "features")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    features: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReluGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Relu6Request(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Relu6Response(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Relu6GradRequest(_message.Message):
    __slots__ = ("gradients", "features")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    features: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Relu6GradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LeakyReluRequest(_message.Message):
    __slots__ = ("features", "alpha")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    alpha: float
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alpha: _Optional[float] = ...) -> None: ...

class LeakyReluResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LeakyReluGradRequest(_message.Message):
    __slots__ = ("gradients", "features", "alpha")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    features: _tensor_pb2.Tensor
    alpha: float
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alpha: _Optional[float] = ...) -> None: ...

class LeakyReluGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EluRequest(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EluResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EluGradRequest(_message.Message):
    __slots__ = ("gradients", "outputs")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    outputs: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., outputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EluGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SeluRequest(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SeluResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SeluGradRequest(_message.Message):
    __slots__ = ("gradients", "outputs")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    outputs: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., outputs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SeluGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftplusRequest(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftplusResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftplusGradRequest(_message.Message):
    __slots__ = ("gradients", "features")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    features: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftplusGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftsignRequest(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftsignResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftsignGradRequest(_message.Message):
    __slots__ = ("gradients", "features")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    features: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SoftsignGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GeluRequest(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _tensor_pb2.Tensor
    def __init__(self, features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GeluResponse(_message.Message):
    __slots__ = ("activations",)
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    activations: _tensor_pb2.Tensor
    def __init__(self, activations: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GeluGradRequest(_message.Message):
    __slots__ = ("gradients", "features")
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    gradients: _tensor_pb2.Tensor
    features: _tensor_pb2.Tensor
    def __init__(self, gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., features: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GeluGradResponse(_message.Message):
    __slots__ = ("backprops",)
    BACKPROPS_FIELD_NUMBER: _ClassVar[int]
    backprops: _tensor_pb2.Tensor
    def __init__(self, backprops: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SigmoidRequest(_message.Message):
    __slots__ = ("x",)
    X_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SigmoidResponse(_message.Message):
    __slots__ = ("y",)
    Y_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SigmoidGradRequest(_message.Message):
    __slots__ = ("y", "dy")
    Y_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    dy: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dy: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SigmoidGradResponse(_message.Message):
    __slots__ = ("z",)
    Z_FIELD_NUMBER: _ClassVar[int]
    z: _tensor_pb2.Tensor
    def __init__(self, z: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class TanhRequest(_message.Message):
    __slots__ = ("x",)
    X_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class TanhResponse(_message.Message):
    __slots__ = ("y",)
    Y_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class TanhGradRequest(_message.Message):
    __slots__ = ("y", "dy")
    Y_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    dy: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dy: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class TanhGradResponse(_message.Message):
    __slots__ = ("z",)
    Z_FIELD_NUMBER: _ClassVar[int]
    z: _tensor_pb2.Tensor
    def __init__(self, z: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SqrtRequest(_message.Message):
    __slots__ = ("x",)
    X_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SqrtResponse(_message.Message):
    __slots__ = ("y",)
    Y_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SqrtGradRequest(_message.Message):
    __slots__ = ("y", "dy")
    Y_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    dy: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dy: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SqrtGradResponse(_message.Message):
    __slots__ = ("z",)
    Z_FIELD_NUMBER: _ClassVar[int]
    z: _tensor_pb2.Tensor
    def __init__(self, z: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RsqrtRequest(_message.Message):
    __slots__ = ("x",)
    X_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RsqrtResponse(_message.Message):
    __slots__ = ("y",)
    Y_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RsqrtGradRequest(_message.Message):
    __slots__ = ("y", "dy")
    Y_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    dy: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dy: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RsqrtGradResponse(_message.Message):
    __slots__ = ("z",)
    Z_FIELD_NUMBER: _ClassVar[int]
    z: _tensor_pb2.Tensor
    def __init__(self, z: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReciprocalRequest(_message.Message):
    __slots__ = ("x",)
    X_FIELD_NUMBER: _ClassVar[int]
    x: _tensor_pb2.Tensor
    def __init__(self, x: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReciprocalResponse(_message.Message):
    __slots__ = ("y",)
    Y_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReciprocalGradRequest(_message.Message):
    __slots__ = ("y", "dy")
    Y_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    y: _tensor_pb2.Tensor
    dy: _tensor_pb2.Tensor
    def __init__(self, y: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dy: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ReciprocalGradResponse(_message.Message):
    __slots__ = ("z",)
    Z_FIELD_NUMBER: _ClassVar[int]
    z: _tensor_pb2.Tensor
    def __init__(self, z: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class BiasAddRequest(_message.Message):
    __slots__ = ("value", "bias", "data_format")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    value: _tensor_pb2.Tensor
    bias: _tensor_pb2.Tensor
    data_format: str
    def __init__(self, value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., bias: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., data_format: _Optional[str] = ...) -> None: ...

class BiasAddResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class BiasAddGradRequest(_message.Message):
    __slots__ = ("out_backprop", "data_format")
    OUT_BACKPROP_FIELD_NUMBER: _ClassVar[int]
    DATA_FORMAT_FIELD_NUMBER: _ClassVar[int]
    out_backprop: _tensor_pb2.Tensor
    data_format: str
    def __init__(self, out_backprop: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., data_format: _Optional[str] = ...) -> None: ...

class BiasAddGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
