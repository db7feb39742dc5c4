"""Rewrites a model so that quantizers can be placed in it."""

import os
from collections.abc import Iterable
from pathlib import Path

from gradwire._onnx import files
from gradwire._onnx.expanding import every_node
from gradwire._onnx.model import Model
from gradwire._onnx.quantizing.batch_norms import fold_batch_norms
from gradwire._onnx.quantizing.draft import Draft
from gradwire._onnx.quantizing.eval_mode import leave_training_mode
from gradwire._onnx.quantizing.opsets import raise_opset
from gradwire._onnx.quantizing.patches import patches_as_products
from gradwire._onnx.quantizing.precision import compute_in_float32
from gradwire._onnx.quantizing.weight_folding import fold_weights
from gradwire._shared.errors import InvalidArgumentError

# Parts of the names of ONNX's operators on quantized tensors, and of those that runtimes add.
_QUANTIZED = "Quant", "quant", "QLinear", "QOrdered", "Integer", "NBits", "Bnb4", "FpQ4"
_QUANTIZED_KINDS = "QAttention", "QEmbedLayerNormalization", "QGemm", "QMoE"


def prepared(model: Model, opset: int, *, for_integer_kernels: bool = False) -> Model:
    """The same function in eval mode and in float32, of at least that opset.

    Each layer reads its weight from an initializer, unless storing it so would untie it from
    another use or make it much larger. The weights that do not change are shared with `model`.
    """
    model._require_float("quantize")
    _require_float(model._file, (node.kind for node in model._graph.every_node()))
    draft = Draft(model)
    try:
        compute_in_float32(draft)
        leave_training_mode(draft)
        draft.prune()
        raise_opset(draft, opset)
        fold_weights(draft)
        fold_batch_norms(draft)
        if for_integer_kernels:
            patches_as_products(draft)
        return draft.finished()
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"cannot quantize {model._file!r}: {error}") from None


def require_not_quantized(path: str | os.PathLike[str]) -> None:
    """For before `load`, which would only say that it lacks the operators of such a file."""
    with files.naming(path):
        proto = files.read_model(Path(path))
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    # A function's name is its author's choice.
    calls = {(x.domain, x.name) for x in proto.functions}
    kinds = (str(x.op_type) for x in every_node(nodes) if (x.domain, x.op_type) not in calls)
    _require_float(os.fspath(path), kinds)


def _require_float(file: str, operators: Iterable[str]) -> None:
    found = {x for x in operators if x in _QUANTIZED_KINDS or any(part in x for part in _QUANTIZED)}
    if found:
        kinds = ", ".join(sorted(found))
        raise InvalidArgumentError(
            f"cannot quantize {file!r}: it is quantized already, with {kinds:.200}; "
            "quantize the float file that it was made from"
        )
