from gradwire.v1 import add_pb2 as _add_pb2
from gradwire.v1 import lrn_pb2 as _lrn_pb2
from gradwire.v1 import quantize_pb2 as _quantize_pb2
from gradwire.v1 import sparse_fill_pb2 as _sparse_fill_pb2
from gradwire.v1 import sparse_segment_pb2 as _sparse_segment_pb2
from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Step(_message.Message):
    __slots__ = ("quantize_and_dequantize_v4", "quantize_and_dequantize_v4_grad", "lrn", "lrn_grad", "sparse_segment_sum", "sparse_segment_sum_grad", "sparse_segment_sum_grad_v2", "sparse_segment_mean", "sparse_segment_mean_grad", "sparse_segment_mean_grad_v2", "sparse_segment_sqrt_n", "sparse_segment_sqrt_n_grad", "sparse_segment_sqrt_n_grad_v2", "sparse_fill_empty_rows", "sparse_fill_empty_rows_grad", "add_n")
    QUANTIZE_AND_DEQUANTIZE_V4_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_AND_DEQUANTIZE_V4_GRAD_FIELD_NUMBER: _ClassVar[int]
    LRN_FIELD_NUMBER: _ClassVar[int]
    LRN_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SUM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SUM_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SUM_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_MEAN_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_MEAN_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_MEAN_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SQRT_N_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SQRT_N_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SQRT_N_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FILL_EMPTY_ROWS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FILL_EMPTY_ROWS_GRAD_FIELD_NUMBER: _ClassVar[int]
    ADD_N_FIELD_NUMBER: _ClassVar[int]
    quantize_and_dequantize_v4: _quantize_pb2.QuantizeAndDequantizeV4Request
    quantize_and_dequantize_v4_grad: _quantize_pb2.QuantizeAndDequantizeV4GradRequest
    lrn: _lrn_pb2.LRNRequest
    lrn_grad: _lrn_pb2.LRNGradRequest
    sparse_segment_sum: _sparse_segment_pb2.SparseSegmentSumRequest
    sparse_segment_sum_grad: _sparse_segment_pb2.SparseSegmentSumGradRequest
    sparse_segment_sum_grad_v2: _sparse_segment_pb2.SparseSegmentSumGradV2Request
    sparse_segment_mean: _sparse_segment_pb2.SparseSegmentMeanRequest
    sparse_segment_mean_grad: _sparse_segment_pb2.SparseSegmentMeanGradRequest
    sparse_segment_mean_grad_v2: _sparse_segment_pb2.SparseSegmentMeanGradV2Request
    sparse_segment_sqrt_n: _sparse_segment_pb2.SparseSegmentSqrtNRequest
    sparse_segment_sqrt_n_grad: _sparse_segment_pb2.SparseSegmentSqrtNGradRequest
    sparse_segment_sqrt_n_grad_v2: _sparse_segment_pb2.SparseSegmentSqrtNGradV2Request
    sparse_fill_empty_rows: _sparse_fill_pb2.SparseFillEmptyRowsRequest
    sparse_fill_empty_rows_grad: _sparse_fill_pb2.SparseFillEmptyRowsGradRequest
    add_n: _add_pb2.AddNRequest
    def __init__(self, quantize_and_dequantize_v4: _Optional[_Union[_quantize_pb2.QuantizeAndDequantizeV4Request, _Mapping]] = ..., quantize_and_dequantize_v4_grad: _Optional[_Union[_quantize_pb2.QuantizeAndDequantizeV4GradRequest, _Mapping]] = ..., lrn: _Optional[_Union[_lrn_pb2.LRNRequest, _Mapping]] = ..., lrn_grad: _Optional[_Union[_lrn_pb2.LRNGradRequest, _Mapping]] = ..., sparse_segment_sum: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSumRequest, _Mapping]] = ..., sparse_segment_sum_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSumGradRequest, _Mapping]] = ..., sparse_segment_sum_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSumGradV2Request, _Mapping]] = ..., sparse_segment_mean: _Optional[_Union[_sparse_segment_pb2.SparseSegmentMeanRequest, _Mapping]] = ..., sparse_segment_mean_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentMeanGradRequest, _Mapping]] = ..., sparse_segment_mean_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentMeanGradV2Request, _Mapping]] = ..., sparse_segment_sqrt_n: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSqrtNRequest, _Mapping]] = ..., sparse_segment_sqrt_n_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSqrtNGradRequest, _Mapping]] = ..., sparse_segment_sqrt_n_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSqrtNGradV2Request, _Mapping]] = ..., sparse_fill_empty_rows: _Optional[_Union[_sparse_fill_pb2.SparseFillEmptyRowsRequest, _Mapping]] = ..., sparse_fill_empty_rows_grad: _Optional[_Union[_sparse_fill_pb2.SparseFillEmptyRowsGradRequest, _Mapping]] = ..., add_n: _Optional[_Union[_add_pb2.AddNRequest, _Mapping]] = ...) -> None: ...

class Program(_message.Message):
    __slots__ = ("steps", "fetch", "keep")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    fetch: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    keep: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., fetch: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keep: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("program", "arguments", "keep_as", "free", "max_result_bytes")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    KEEP_AS_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    MAX_RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    program: Program
    arguments: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    keep_as: _containers.RepeatedScalarFieldContainer[str]
    free: _containers.RepeatedScalarFieldContainer[str]
    max_result_bytes: int
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., arguments: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keep_as: _Optional[_Iterable[str]] = ..., free: _Optional[_Iterable[str]] = ..., max_result_bytes: _Optional[int] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("fetched", "kept", "lease_seconds")
    FETCHED_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    fetched: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    kept: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    lease_seconds: float
    def __init__(self, fetched: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., kept: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class RunStreamRequest(_message.Message):
    __slots__ = ("start", "chunk", "segment")
    START_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    start: RunRequest
    chunk: bytes
    segment: str
    def __init__(self, start: _Optional[_Union[RunRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ..., segment: _Optional[str] = ...) -> None: ...

class RunStreamResponse(_message.Message):
    __slots__ = ("go_ahead", "chunk", "results")
    GO_AHEAD_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    go_ahead: GoAhead
    chunk: bytes
    results: RunResponse
    def __init__(self, go_ahead: _Optional[_Union[GoAhead, _Mapping]] = ..., chunk: _Optional[bytes] = ..., results: _Optional[_Union[RunResponse, _Mapping]] = ...) -> None: ...

class GoAhead(_message.Message):
    __slots__ = ("chunk_bytes", "segment_bytes")
    CHUNK_BYTES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    chunk_bytes: int
    segment_bytes: int
    def __init__(self, chunk_bytes: _Optional[int] = ..., segment_bytes: _Optional[int] = ...) -> None: ...

class RenewLeaseRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RenewLeaseResponse(_message.Message):
    __slots__ = ("lease_seconds", "resident_tensors")
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: float
    resident_tensors: int
    def __init__(self, lease_seconds: _Optional[float] = ..., resident_tensors: _Optional[int] = ...) -> None: ...

class FreeRequest(_message.Message):
    __slots__ = ("handles", "all")
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    all: bool
    def __init__(self, handles: _Optional[_Iterable[str]] = ..., all: bool = ...) -> None: ...

class FreeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSegmentRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSegmentResponse(_message.Message):
    __slots__ = ("segment",)
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    segment: str
    def __init__(self, segment: _Optional[str] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("version", "device", "ops", "workers", "queue_limit", "active_calls", "memory_limit", "memory_in_use", "resident_tensors", "resident_bytes", "max_message_size", "shared_bytes")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_CALLS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_IN_USE_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHARED_BYTES_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    ops: _containers.RepeatedScalarFieldContainer[str]
    workers: int
    queue_limit: int
    active_calls: int
    memory_limit: int
    memory_in_use: int
    resident_tensors: int
    resident_bytes: int
    max_message_size: int
    shared_bytes: int
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., ops: _Optional[_Iterable[str]] = ..., workers: _Optional[int] = ..., queue_limit: _Optional[int] = ..., active_calls: _Optional[int] = ..., memory_limit: _Optional[int] = ..., memory_in_use: _Optional[int] = ..., resident_tensors: _Optional[int] = ..., resident_bytes: _Optional[int] = ..., max_message_size: _Optional[int] = ..., shared_bytes: _Optional[int] = ...) -> None: ...
