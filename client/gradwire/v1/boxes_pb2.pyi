from gradwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NonMaxSuppressionV3Request(_message.Message):
    __slots__ = ("boxes", "scores", "max_output_size", "iou_threshold", "score_threshold")
    BOXES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    IOU_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SCORE_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    boxes: _tensor_pb2.Tensor
    scores: _tensor_pb2.Tensor
    max_output_size: _tensor_pb2.Tensor
    iou_threshold: _tensor_pb2.Tensor
    score_threshold: _tensor_pb2.Tensor
    def __init__(self, boxes: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scores: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max_output_size: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., iou_threshold: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., score_threshold: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class NonMaxSuppressionV3Response(_message.Message):
    __slots__ = ("selected_indices",)
    SELECTED_INDICES_FIELD_NUMBER: _ClassVar[int]
    selected_indices: _tensor_pb2.Tensor
    def __init__(self, selected_indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
