"""Takes the training mode out of a model's dropout and batch norms."""

from collections.abc import Iterator

from onnx import NodeProto, helper

from gradwire._onnx import editing
from gradwire._onnx.paths import MEASURES
from gradwire._onnx.quantizing.draft import Draft


def leave_training_mode(draft: Draft) -> None:
    fed, readers = _fed(draft), draft.readers()

    def in_eval_mode(node: NodeProto) -> Iterator[NodeProto]:
        # A training_mode that the caller feeds is the caller's to decide.
        if node.op_type == "Dropout" and fed.isdisjoint(node.input[2:]):
            del node.input[1:]
        # Weight standardization is a batch norm of weights, which keeps no statistics.
        if node.op_type == "BatchNormalization" and node.input[0] in fed:
            for name, statistic in zip(node.output[1:], node.input[3:] * 2, strict=False):
                if name in readers:
                    yield helper.make_node("Identity", [statistic], [name])
            del node.output[1:]
            editing.set_attrs(node, training_mode=None)
        yield node

    draft.rewrite(in_eval_mode)
    draft.bypass([x for x in draft.nodes() if x.op_type == "Dropout" and len(x.input) == 1])


def _fed(draft: Draft) -> set[str]:
    """What depends on the values of the model's inputs, or of a body's."""
    fed = {x.name for graph in draft.graphs() for x in graph.input}
    for node in draft.nodes():
        reads = node.input[:1] if node.op_type == "CastLike" else editing.needs_of(node)
        if node.op_type not in MEASURES and not fed.isdisjoint(reads):
            fed.update(filter(None, node.output))
    return fed
