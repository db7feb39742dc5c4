"""What LRN's kernels on both devices work out from its attrs."""

import math
from typing import Any

_SAFE_EXPONENT = 40


def radius_within(attrs: Any, depth: int) -> int:
    return int(min(attrs.depth_radius, depth - 1))


def safe_norm(attrs: Any) -> float:
    """float32 is enough while n lies between this and its inverse; other rows need float64."""
    if not math.isfinite(attrs.beta):
        return 0.5
    return float(2 ** (_SAFE_EXPONENT / max(1.0, abs(attrs.beta))))
