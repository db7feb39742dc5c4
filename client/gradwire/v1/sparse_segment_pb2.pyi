from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SparseSegmentSumRequest(_message.Message):
    __slots__ = ("data", "indices", "segment_ids", "num_segments", "sparse_gradient")
    DATA_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    sparse_gradient: bool
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sparse_gradient: bool = ...) -> None: ...

class SparseSegmentSumResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSumGradRequest(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSumGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSumGradV2Request(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "dense_output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    DENSE_OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    dense_output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dense_output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSumGradV2Response(_message.Message):
    __slots__ = ("output", "sorted_unique_indices")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SORTED_UNIQUE_INDICES_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    sorted_unique_indices: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sorted_unique_indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentMeanRequest(_message.Message):
    __slots__ = ("data", "indices", "segment_ids", "num_segments", "sparse_gradient")
    DATA_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    sparse_gradient: bool
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sparse_gradient: bool = ...) -> None: ...

class SparseSegmentMeanResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentMeanGradRequest(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentMeanGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentMeanGradV2Request(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "dense_output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    DENSE_OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    dense_output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dense_output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentMeanGradV2Response(_message.Message):
    __slots__ = ("output", "sorted_unique_indices")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SORTED_UNIQUE_INDICES_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    sorted_unique_indices: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sorted_unique_indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSqrtNRequest(_message.Message):
    __slots__ = ("data", "indices", "segment_ids", "num_segments", "sparse_gradient")
    DATA_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    sparse_gradient: bool
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sparse_gradient: bool = ...) -> None: ...

class SparseSegmentSqrtNResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSqrtNGradRequest(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSqrtNGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSqrtNGradV2Request(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "dense_output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    DENSE_OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    dense_output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dense_output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentSqrtNGradV2Response(_message.Message):
    __slots__ = ("output", "sorted_unique_indices")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SORTED_UNIQUE_INDICES_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    sorted_unique_indices: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sorted_unique_indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightedSumRequest(_message.Message):
    __slots__ = ("data", "indices", "segment_ids", "weights", "num_segments", "sparse_gradient")
    DATA_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    weights: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    sparse_gradient: bool
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sparse_gradient: bool = ...) -> None: ...

class SparseSegmentWeightedSumResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightedSumGradRequest(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "weights", "output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    weights: _tensor_pb2.Tensor
    output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightedSumGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightedSumGradV2Request(_message.Message):
    __slots__ = ("grad", "indices", "segment_ids", "weights", "dense_output_dim0")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DENSE_OUTPUT_DIM0_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    weights: _tensor_pb2.Tensor
    dense_output_dim0: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dense_output_dim0: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightedSumGradV2Response(_message.Message):
    __slots__ = ("output", "sorted_unique_indices")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SORTED_UNIQUE_INDICES_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    sorted_unique_indices: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., sorted_unique_indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightsGradRequest(_message.Message):
    __slots__ = ("grad", "data", "indices", "segment_ids")
    GRAD_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    grad: _tensor_pb2.Tensor
    data: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    def __init__(self, grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class SparseSegmentWeightsGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
