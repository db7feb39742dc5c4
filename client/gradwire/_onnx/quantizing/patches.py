"""Writes a vision transformer's first layer, which cuts an image into patches, as a MatMul.

An integer convolution must round its result, and an integer MatMul need not. This result goes on
in floats, and such models lose much by any error so early.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from gradwire._onnx.editing import attrs_of
from gradwire._onnx.quantizing.draft import Draft


def patches_as_products(draft: Draft) -> None:
    images, readers = {x.name for x in draft.graph.input}, draft.readers()
    for node in draft.graph.node:
        if node.op_type in ("Cast", "Identity") and node.input[0] in images:
            images.update(node.output)

    def rule(node: NodeProto) -> Iterator[NodeProto]:
        if node.op_type == "Conv" and node.input[0] in images:
            name = node.input[1]
            is_own = name in draft.weights and len(readers[name]) == 1 and not draft.is_tied(name)
            if is_own and _takes_patches(node, draft.array(name).shape):
                yield from _as_product(draft, node)
                return
        yield node

    draft.rewrite(rule)


def _takes_patches(node: NodeProto, shape: tuple[int, ...]) -> bool:
    attrs, side = attrs_of(node), shape[-1]
    return (
        side > 1
        and list(shape[2:]) == list(attrs.get("strides", [])) == [side, side]
        and not any(attrs.get("pads", []))
        and attrs.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
        and {attrs.get("group", 1), *attrs.get("dilations", [])} == {1}
    )


def _as_product(draft: Draft, conv: NodeProto) -> list[NodeProto]:
    image, name, *bias = filter(None, conv.input)
    filters, nodes = draft.array(name), list[NodeProto]()
    matrix = np.ascontiguousarray(filters.transpose(2, 3, 1, 0)).reshape(-1, len(filters))
    draft.set_weight(name, replace(draft.weights[name], array=matrix))

    def add(node: NodeProto) -> str:
        nodes.append(node)
        return str(node.output[0])

    def apply(kind: str, *inputs: str, **attrs: object) -> str:
        return add(draft.node(kind, inputs, conv.output[0], **attrs))

    side = filters.shape[-1]
    starts, patch = (
        add(draft.constant(np.array(x, np.int64), image)) for x in ([0] * 4, [1, 1, side, side])
    )
    # A convolution leaves out the pixels that fill no patch.
    ends = apply("Mul", apply("Div", apply("Shape", image), patch), patch)
    stacked = apply("SpaceToDepth", apply("Slice", image, starts, ends), blocksize=side)
    y = apply("MatMul", apply("Transpose", stacked, perm=[0, 2, 3, 1]), name)
    # Patterns match the layer by these.
    nodes[-1].name = conv.name
    nodes[-1].metadata_props.extend(conv.metadata_props)
    apply("Transpose", apply("Add", y, *bias) if bias else y, perm=[0, 3, 1, 2])
    nodes[-1].output[0] = conv.output[0]
    return nodes
