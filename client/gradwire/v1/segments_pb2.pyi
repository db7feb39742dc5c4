from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UnsortedSegmentMaxRequest(_message.Message):
    __slots__ = ("data", "segment_ids", "num_segments")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentMaxResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentMinRequest(_message.Message):
    __slots__ = ("data", "segment_ids", "num_segments")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentMinResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentProdRequest(_message.Message):
    __slots__ = ("data", "segment_ids", "num_segments")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_IDS_FIELD_NUMBER: _ClassVar[int]
    NUM_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    data: _tensor_pb2.Tensor
    segment_ids: _tensor_pb2.Tensor
    num_segments: _tensor_pb2.Tensor
    def __init__(self, data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., segment_ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., num_segments: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UnsortedSegmentProdResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Tensor
    def __init__(self, output: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
