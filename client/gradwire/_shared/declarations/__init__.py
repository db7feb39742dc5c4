"""Every op, declared once. Both sides read these, and the protos and builders are made from them.

Each family becomes one .proto file, and each entry of its OPS is served.
"""

from gradwire._shared.declarations import (
    activations,
    add,
    arithmetic,
    batch_norm,
    boxes,
    convolution,
    determinants,
    fake_quant,
    indexing,
    linear_algebra,
    logic,
    losses,
    lrn,
    optimizers,
    pooling,
    products,
    quantize,
    random,
    reductions,
    scans,
    searching,
    segments,
    shapes,
    sparse_fill,
    sparse_segment,
    trigonometry,
)
from gradwire._shared.declarations.op import Op

_MODULES = (
    *(quantize, lrn, sparse_segment, sparse_fill, add),
    *(arithmetic, logic, activations, products, reductions, losses, shapes, indexing, random),
    *(convolution, pooling, batch_norm, fake_quant, boxes),
    *(trigonometry, scans, searching, segments, determinants, linear_algebra),
    optimizers,
)
FAMILIES: dict[str, list[Op]] = {
    module.__name__.rpartition(".")[2]: module.OPS for module in _MODULES
}
OPS: dict[str, Op] = {op.name: op for family in FAMILIES.values() for op in family}
