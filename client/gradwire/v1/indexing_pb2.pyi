from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StridedSliceRequest(_message.Message):
    __slots__ = ("input", "begin", "end", "strides", "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    BEGIN_MASK_FIELD_NUMBER: _ClassVar[int]
    END_MASK_FIELD_NUMBER: _ClassVar[int]
    ELLIPSIS_MASK_FIELD_NUMBER: _ClassVar[int]
    NEW_AXIS_MASK_FIELD_NUMBER: _ClassVar[int]
    SHRINK_AXIS_MASK_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    begin: _tensor_pb2.Tensor
    end: _tensor_pb2.Tensor
    strides: _tensor_pb2.Tensor
    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., begin: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., end: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., begin_mask: _Optional[int] = ..., end_mask: _Optional[int] = ..., ellipsis_mask: _Optional[int] = ..., new_axis_mask: _Optional[int] = ..., shrink_axis_mask: _Optional[int] = ...) -> None: ...

class StridedSliceResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class StridedSliceGradRequest(_message.Message):
    __slots__ = ("shape", "begin", "end", "strides", "dy", "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    BEGIN_MASK_FIELD_NUMBER: _ClassVar[int]
    END_MASK_FIELD_NUMBER: _ClassVar[int]
    ELLIPSIS_MASK_FIELD_NUMBER: _ClassVar[int]
    NEW_AXIS_MASK_FIELD_NUMBER: _ClassVar[int]
    SHRINK_AXIS_MASK_FIELD_NUMBER: _ClassVar[int]
    shape: _tensor_pb2.Tensor
    begin: _tensor_pb2.Tensor
    end: _tensor_pb2.Tensor
    strides: _tensor_pb2.Tensor
    dy: _tensor_pb2.Tensor
    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int
    def __init__(self, shape: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., begin: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., end: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., strides: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dy: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., begin_mask: _Optional[int] = ..., end_mask: _Optional[int] = ..., ellipsis_mask: _Optional[int] = ..., new_axis_mask: _Optional[int] = ..., shrink_axis_mask: _Optional[int] = ...) -> None: ...

class StridedSliceGradResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class OneHotRequest(_message.Message):
    __slots__ = ("indices", "depth", "on_value", "off_value", "axis")
    INDICES_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    ON_VALUE_FIELD_NUMBER: _ClassVar[int]
    OFF_VALUE_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    indices: _tensor_pb2.Tensor
    depth: _tensor_pb2.Tensor
    on_value: _tensor_pb2.Tensor
    off_value: _tensor_pb2.Tensor
    axis: int
    def __init__(self, indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., depth: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., on_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., off_value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[int] = ...) -> None: ...

class OneHotResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GatherV2Request(_message.Message):
    __slots__ = ("params", "indices", "axis", "batch_dims")
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    BATCH_DIMS_FIELD_NUMBER: _ClassVar[int]
    params: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    axis: _tensor_pb2.Tensor
    batch_dims: int
    def __init__(self, params: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., axis: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., batch_dims: _Optional[int] = ...) -> None: ...

class GatherV2Response(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentSumRequest(_message.Message):
    __slots__ = ("data", "segment_ids", "num_segments")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentSumResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
