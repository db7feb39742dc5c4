from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SgdUpdateRequest(_message.Message):
    __slots__ = ("var", "lr", "grad", "indices", "enabled", "weight_decay")
    VAR_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    var: _tensor_pb2.Tensor
    lr: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    enabled: _tensor_pb2.Tensor
    weight_decay: float
    def __init__(self, var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lr: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., enabled: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weight_decay: _Optional[float] = ...) -> None: ...

class SgdUpdateResponse(_message.Message):
    __slots__ = ("new_var",)
    NEW_VAR_FIELD_NUMBER: _ClassVar[int]
    new_var: _tensor_pb2.Tensor
    def __init__(self, new_var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MomentumUpdateRequest(_message.Message):
    __slots__ = ("var", "momentum_buffer", "lr", "grad", "indices", "enabled", "momentum", "nesterov", "weight_decay")
    VAR_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_BUFFER_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    NESTEROV_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    var: _tensor_pb2.Tensor
    momentum_buffer: _tensor_pb2.Tensor
    lr: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    enabled: _tensor_pb2.Tensor
    momentum: float
    nesterov: bool
    weight_decay: float
    def __init__(self, var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., momentum_buffer: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lr: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., enabled: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., momentum: _Optional[float] = ..., nesterov: bool = ..., weight_decay: _Optional[float] = ...) -> None: ...

class MomentumUpdateResponse(_message.Message):
    __slots__ = ("new_var", "new_momentum_buffer")
    NEW_VAR_FIELD_NUMBER: _ClassVar[int]
    NEW_MOMENTUM_BUFFER_FIELD_NUMBER: _ClassVar[int]
    new_var: _tensor_pb2.Tensor
    new_momentum_buffer: _tensor_pb2.Tensor
    def __init__(self, new_var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., new_momentum_buffer: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AdagradUpdateRequest(_message.Message):
    __slots__ = ("var", "sum", "lr", "grad", "indices", "enabled", "eps")
    VAR_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    var: _tensor_pb2.Tensor
    sum: _tensor_pb2.Tensor
    lr: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    enabled: _tensor_pb2.Tensor
    eps: float
    def __init__(self, var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sum: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lr: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., enabled: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., eps: _Optional[float] = ...) -> None: ...

class AdagradUpdateResponse(_message.Message):
    __slots__ = ("new_var", "new_sum")
    NEW_VAR_FIELD_NUMBER: _ClassVar[int]
    NEW_SUM_FIELD_NUMBER: _ClassVar[int]
    new_var: _tensor_pb2.Tensor
    new_sum: _tensor_pb2.Tensor
    def __init__(self, new_var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., new_sum: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AdamUpdateRequest(_message.Message):
    __slots__ = ("var", "exp_avg", "exp_avg_sq", "step", "lr", "grad", "indices", "enabled", "beta1", "beta2", "eps", "weight_decay", "decoupled")
    VAR_FIELD_NUMBER: _ClassVar[int]
    EXP_AVG_FIELD_NUMBER: _ClassVar[int]
    EXP_AVG_SQ_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    BETA1_FIELD_NUMBER: _ClassVar[int]
    BETA2_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    DECOUPLED_FIELD_NUMBER: _ClassVar[int]
    var: _tensor_pb2.Tensor
    exp_avg: _tensor_pb2.Tensor
    exp_avg_sq: _tensor_pb2.Tensor
    step: _tensor_pb2.Tensor
    lr: _tensor_pb2.Tensor
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    enabled: _tensor_pb2.Tensor
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    decoupled: bool
    def __init__(self, var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exp_avg: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exp_avg_sq: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., step: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lr: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., enabled: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., eps: _Optional[float] = ..., weight_decay: _Optional[float] = ..., decoupled: bool = ...) -> None: ...

class AdamUpdateResponse(_message.Message):
    __slots__ = ("new_var", "new_exp_avg", "new_exp_avg_sq", "new_step")
    NEW_VAR_FIELD_NUMBER: _ClassVar[int]
    NEW_EXP_AVG_FIELD_NUMBER: _ClassVar[int]
    NEW_EXP_AVG_SQ_FIELD_NUMBER: _ClassVar[int]
    NEW_STEP_FIELD_NUMBER: _ClassVar[int]
    new_var: _tensor_pb2.Tensor
    new_exp_avg: _tensor_pb2.Tensor
    new_exp_avg_sq: _tensor_pb2.Tensor
    new_step: _tensor_pb2.Tensor
    def __init__(self, new_var: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., new_exp_avg: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., new_exp_avg_sq: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., new_step: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
