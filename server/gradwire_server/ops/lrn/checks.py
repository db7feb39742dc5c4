"""With W(j) the channels near j, and n[j] = bias + alpha * sum(x[k]^2 for k in W(j)):

LRN:      y[j] = x[j] * n[j]^-beta
LRNGrad: dx[k] = g[k] * n[k]^-beta - 2 * alpha * beta * x[k] * sum(g[j] * y[j] / n[j] for j in W(k))
"""

import math
from dataclasses import dataclass

from gradwire._tensors import FLOATS
from gradwire_server.ops.contract import (
    Footprint,
    Op,
    Spec,
    require,
    require_dtype,
    require_like,
    require_rank,
)

_SAFE_EXPONENT = 40


@dataclass(frozen=True)
class LrnAttrs:
    depth_radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def radius(self, depth: int) -> int:
        return min(self.depth_radius, depth - 1)

    @property
    def safe_norm(self) -> float:
        """float32 is enough while n lies between this and its inverse; other rows need float64."""
        if not math.isfinite(self.beta):
            return 0.5
        return float(2 ** (_SAFE_EXPONENT / max(1.0, abs(self.beta))))


def check_lrn(input: Spec, attrs: LrnAttrs, name: str = "input") -> Footprint:
    require(attrs.depth_radius >= 0, "depth_radius", attrs.depth_radius, "0 or more")
    require_dtype(name, input, FLOATS)
    require_rank(name, input, 4)
    require(input.shape[3] < 2**31, f"the depth of {name}", input.shape[3], "under 2^31")
    return Footprint((input,), work=4 * input.size)


def check_lrn_grad(
    input_grads: Spec, input_image: Spec, output_image: Spec, attrs: LrnAttrs
) -> Footprint:
    footprint = check_lrn(input_image, attrs, "input_image")
    require_like("input_grads", input_grads, "input_image", input_image)
    require_like("output_image", output_image, "input_image", input_image)
    return footprint


OPS = [Op("LRN", "lrn", check_lrn, LrnAttrs), Op("LRNGrad", "lrn_grad", check_lrn_grad, LrnAttrs)]
