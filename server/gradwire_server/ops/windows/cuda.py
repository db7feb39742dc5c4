"""Importing these declares their kernels."""

from gradwire_server.ops.windows import cuda_depthwise as depthwise
from gradwire_server.ops.windows import cuda_pools as pools
from gradwire_server.ops.windows import cuda_unfolded as dense

__all__ = ["dense", "depthwise", "pools"]
