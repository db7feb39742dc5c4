from gradwire._graph import Expression, Output, Step
from gradwire._operands import Operand
from gradwire._rules import RULES, Rule
from gradwire._signature import Signature

__all__ = ["lrn", "lrn_grad"]

_LRN = Signature("LRN")
_LRN_GRAD = Signature("LRNGrad")


def lrn(
    input: Operand,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Expression:
    """Local response normalization of a `[batch, height, width, channels]` tensor.

    Divides each value by `(bias + alpha * s) ** beta`, where `s` is the sum of squares over the
    channels at most `depth_radius` away. `alpha` is not divided by the size of that window.
    """
    return _LRN.output(
        [("input", input)], depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta
    )


def lrn_grad(
    input_grads: Operand,
    input_image: Operand,
    output_image: Operand,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Expression:
    """The gradient of `lrn`, from the upstream gradient and the forward op's input and output.

    The attrs must be those of the forward op. `output_image` is used as given, not recomputed.
    """
    inputs = [
        ("input_grads", input_grads),
        ("input_image", input_image),
        ("output_image", output_image),
    ]
    return _LRN_GRAD.output(inputs, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


def _backward(step: Step, upstream: Expression) -> dict[int, Expression]:
    (image,) = step.inputs
    return {0: lrn_grad(upstream, image, Output(step, 0, image.dtype), **step.attrs)}


RULES["LRN"] = Rule(_backward)
