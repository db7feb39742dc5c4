from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MatrixSolveRequest(_message.Message):
    __slots__ = ("matrix", "rhs", "adjoint")
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    RHS_FIELD_NUMBER: _ClassVar[int]
    ADJOINT_FIELD_NUMBER: _ClassVar[int]
    matrix: _tensor_pb2.Tensor
    rhs: _tensor_pb2.Tensor
    adjoint: bool
    def __init__(self, matrix: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rhs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., adjoint: bool = ...) -> None: ...

class MatrixSolveResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MatrixTriangularSolveRequest(_message.Message):
    __slots__ = ("matrix", "rhs", "lower", "adjoint")
    MATRIX_FIELD_NUMBER: _ClassVar[int]
    RHS_FIELD_NUMBER: _ClassVar[int]
    LOWER_FIELD_NUMBER: _ClassVar[int]
    ADJOINT_FIELD_NUMBER: _ClassVar[int]
    matrix: _tensor_pb2.Tensor
    rhs: _tensor_pb2.Tensor
    lower: bool
    adjoint: bool
    def __init__(self, matrix: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rhs: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lower: bool = ..., adjoint: bool = ...) -> None: ...

class MatrixTriangularSolveResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class MatrixInverseRequest(_message.Message):
    __slots__ = ("input", "adjoint")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    ADJOINT_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    adjoint: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., adjoint: bool = ...) -> None: ...

class MatrixInverseResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CholeskyRequest(_message.Message):
    __slots__ = ("input",)
    INPUT_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CholeskyResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LogMatrixDeterminantRequest(_message.Message):
    __slots__ = ("input",)
    INPUT_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LogMatrixDeterminantResponse(_message.Message):
    __slots__ = ("sign", "log_abs_determinant")
    SIGN_FIELD_NUMBER: _ClassVar[int]
    LOG_ABS_DETERMINANT_FIELD_NUMBER: _ClassVar[int]
    sign: _tensor_pb2.Tensor
    log_abs_determinant: _tensor_pb2.Tensor
    def __init__(self, sign: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., log_abs_determinant: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
