from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Assignment(_message.Message):
    __slots__ = ("variable", "value", "mode", "trainable", "table")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODE_UNSPECIFIED: _ClassVar[Assignment.Mode]
        MODE_CREATE: _ClassVar[Assignment.Mode]
        MODE_CREATE_OR_REPLACE: _ClassVar[Assignment.Mode]
    MODE_UNSPECIFIED: Assignment.Mode
    MODE_CREATE: Assignment.Mode
    MODE_CREATE_OR_REPLACE: Assignment.Mode
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    variable: str
    value: _tensor_pb2.Tensor
    mode: Assignment.Mode
    trainable: bool
    table: TableSettings
    def __init__(self, variable: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., mode: _Optional[_Union[Assignment.Mode, str]] = ..., trainable: bool = ..., table: _Optional[_Union[TableSettings, _Mapping]] = ...) -> None: ...

class TableSettings(_message.Message):
    __slots__ = ("init_std", "seed", "max_rows", "shard", "shards", "first_state")
    class FirstStateEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    INIT_STD_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    FIRST_STATE_FIELD_NUMBER: _ClassVar[int]
    init_std: float
    seed: int
    max_rows: int
    shard: int
    shards: int
    first_state: _containers.ScalarMap[str, float]
    def __init__(self, init_std: _Optional[float] = ..., seed: _Optional[int] = ..., max_rows: _Optional[int] = ..., shard: _Optional[int] = ..., shards: _Optional[int] = ..., first_state: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Sequence(_message.Message):
    __slots__ = ("client", "number", "settled_below", "is_retry", "epoch")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SETTLED_BELOW_FIELD_NUMBER: _ClassVar[int]
    IS_RETRY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    client: bytes
    number: int
    settled_below: int
    is_retry: bool
    epoch: int
    def __init__(self, client: _Optional[bytes] = ..., number: _Optional[int] = ..., settled_below: _Optional[int] = ..., is_retry: bool = ..., epoch: _Optional[int] = ...) -> None: ...

class Parameter(_message.Message):
    __slots__ = ("name", "dtype", "rank", "default_value", "may_lack_last_axis", "is_keys")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
    MAY_LACK_LAST_AXIS_FIELD_NUMBER: _ClassVar[int]
    IS_KEYS_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DataType
    rank: int
    default_value: _tensor_pb2.Tensor
    may_lack_last_axis: bool
    is_keys: bool
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., rank: _Optional[int] = ..., default_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., may_lack_last_axis: bool = ..., is_keys: bool = ...) -> None: ...

class Publication(_message.Message):
    __slots__ = ("name", "inputs", "outputs", "source")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    inputs: _containers.RepeatedCompositeFieldContainer[Parameter]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    source: str
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ..., source: _Optional[str] = ...) -> None: ...

class Bundle(_message.Message):
    __slots__ = ("functions", "constant_counts", "delete_functions", "set_variables", "keep_variables", "trainable", "delete_variables", "if_function", "if_source")
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_COUNTS_FIELD_NUMBER: _ClassVar[int]
    DELETE_FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    SET_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    KEEP_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    DELETE_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    IF_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    IF_SOURCE_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedScalarFieldContainer[bytes]
    constant_counts: _containers.RepeatedScalarFieldContainer[int]
    delete_functions: _containers.RepeatedScalarFieldContainer[str]
    set_variables: _containers.RepeatedScalarFieldContainer[str]
    keep_variables: _containers.RepeatedScalarFieldContainer[str]
    trainable: _containers.RepeatedScalarFieldContainer[str]
    delete_variables: _containers.RepeatedScalarFieldContainer[str]
    if_function: str
    if_source: str
    def __init__(self, functions: _Optional[_Iterable[bytes]] = ..., constant_counts: _Optional[_Iterable[int]] = ..., delete_functions: _Optional[_Iterable[str]] = ..., set_variables: _Optional[_Iterable[str]] = ..., keep_variables: _Optional[_Iterable[str]] = ..., trainable: _Optional[_Iterable[str]] = ..., delete_variables: _Optional[_Iterable[str]] = ..., if_function: _Optional[str] = ..., if_source: _Optional[str] = ...) -> None: ...

class FunctionInfo(_message.Message):
    __slots__ = ("name", "inputs", "outputs", "updates", "source", "optional_inputs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_INPUTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    inputs: _containers.RepeatedCompositeFieldContainer[Parameter]
    outputs: _containers.RepeatedCompositeFieldContainer[Parameter]
    updates: bool
    source: str
    optional_inputs: _containers.RepeatedCompositeFieldContainer[Parameter]
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ..., updates: bool = ..., source: _Optional[str] = ..., optional_inputs: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ...) -> None: ...

class CallRequest(_message.Message):
    __slots__ = ("function", "inputs", "request_id")
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _tensor_pb2.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    function: str
    inputs: _containers.MessageMap[str, _tensor_pb2.Tensor]
    request_id: str
    def __init__(self, function: _Optional[str] = ..., inputs: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ..., request_id: _Optional[str] = ...) -> None: ...

class CallResponse(_message.Message):
    __slots__ = ("outputs",)
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _tensor_pb2.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.MessageMap[str, _tensor_pb2.Tensor]
    def __init__(self, outputs: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ...) -> None: ...

class ListFunctionsRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListFunctionsResponse(_message.Message):
    __slots__ = ("functions", "epoch")
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedCompositeFieldContainer[FunctionInfo]
    epoch: int
    def __init__(self, functions: _Optional[_Iterable[_Union[FunctionInfo, _Mapping]]] = ..., epoch: _Optional[int] = ...) -> None: ...

class DeleteFunctionRequest(_message.Message):
    __slots__ = ("name", "sequence")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    sequence: Sequence
    def __init__(self, name: _Optional[str] = ..., sequence: _Optional[_Union[Sequence, _Mapping]] = ...) -> None: ...

class DeleteFunctionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class VariableInfo(_message.Message):
    __slots__ = ("name", "dtype", "shape", "trainable", "table", "bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DataType
    shape: _tensor_pb2.TensorShape
    trainable: bool
    table: TableSettings
    bytes: int
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., shape: _Optional[_Union[_tensor_pb2.TensorShape, _Mapping]] = ..., trainable: bool = ..., table: _Optional[_Union[TableSettings, _Mapping]] = ..., bytes: _Optional[int] = ...) -> None: ...

class CreateVariableRequest(_message.Message):
    __slots__ = ("name", "initial_value", "trainable", "table")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INITIAL_VALUE_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    initial_value: _tensor_pb2.Tensor
    trainable: bool
    table: TableSettings
    def __init__(self, name: _Optional[str] = ..., initial_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., trainable: bool = ..., table: _Optional[_Union[TableSettings, _Mapping]] = ...) -> None: ...

class CreateVariableResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListVariablesRequest(_message.Message):
    __slots__ = ("prefix", "name", "after", "epochs")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    name: str
    after: str
    epochs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, prefix: _Optional[str] = ..., name: _Optional[str] = ..., after: _Optional[str] = ..., epochs: _Optional[_Iterable[int]] = ...) -> None: ...

class ListVariablesResponse(_message.Message):
    __slots__ = ("variables", "has_more", "epoch")
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.RepeatedCompositeFieldContainer[VariableInfo]
    has_more: bool
    epoch: int
    def __init__(self, variables: _Optional[_Iterable[_Union[VariableInfo, _Mapping]]] = ..., has_more: bool = ..., epoch: _Optional[int] = ...) -> None: ...

class ReadVariableRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ReadVariableResponse(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _tensor_pb2.Tensor
    def __init__(self, value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class DeleteVariableRequest(_message.Message):
    __slots__ = ("name", "epochs", "sequence")
    NAME_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    epochs: _containers.RepeatedScalarFieldContainer[int]
    sequence: Sequence
    def __init__(self, name: _Optional[str] = ..., epochs: _Optional[_Iterable[int]] = ..., sequence: _Optional[_Union[Sequence, _Mapping]] = ...) -> None: ...

class DeleteVariableResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SaveVariablesRequest(_message.Message):
    __slots__ = ("prefix", "name")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    name: str
    def __init__(self, prefix: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class SaveVariablesResponse(_message.Message):
    __slots__ = ("size", "chunk")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    size: int
    chunk: bytes
    def __init__(self, size: _Optional[int] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckpointResponse(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...
