"""Reads a `RunResponse`."""

from typing import NamedTuple

import numpy as np

from gradwire._shared.skeletons import Skeletons
from gradwire._shared.tensors import DTYPES, Array, DType, Shape, shape_of
from gradwire.v1.service_pb2 import Profile, RunResponse
from gradwire.v1.tensor_pb2 import Tensor

_CONTENT = RunResponse.FETCHED_FIELD_NUMBER, Tensor.TENSOR_CONTENT_FIELD_NUMBER
_HANDLE = RunResponse.KEPT_FIELD_NUMBER, Tensor.RESIDENT_FIELD_NUMBER


class Outline(NamedTuple):
    """A response without its values, or its handles, which the client chose itself."""

    fetched: list[tuple[DType, Shape]]
    kept: list[tuple[DType, Shape]]
    lease_seconds: float
    profile: Profile | None
    # Those of a published function's results.
    names: list[str]


_seen: Skeletons[Outline] = Skeletons({_CONTENT, _HANDLE})


def outline_of(response: RunResponse) -> Outline:
    fetched, kept = (
        [(DTYPES[tensor.dtype], shape_of(tensor)) for tensor in tensors]
        for tensors in (response.fetched, response.kept)
    )
    profile = (
        Profile.FromString(response.profile.SerializeToString())
        if response.HasField("profile")
        else None
    )
    return Outline(fetched, kept, response.lease_seconds, profile, list(response.fetched_names))


def read_unary(reply: bytes) -> tuple[list[Array], Outline]:
    if known := _seen.match(reply):
        outline, contents = known
    else:
        response = RunResponse.FromString(reply)
        outline = outline_of(response)
        contents = tuple(tensor.tensor_content for tensor in response.fetched)
        if outline.profile is None:
            sizes = [(_CONTENT, len(content)) for content in contents]
            sizes += [(_HANDLE, len(tensor.resident)) for tensor in response.kept]
            _seen.learn(reply, sizes, outline)
    described = zip(outline.fetched, contents, strict=False)
    return [
        np.ndarray(shape, dtype, bytearray(data)) for (dtype, shape), data in described
    ], outline
