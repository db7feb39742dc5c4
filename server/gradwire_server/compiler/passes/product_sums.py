"""Has a matrix product add its bias, a residual or another product, in place of a step after it.

A product stays where it is, so it can only take a term that was made before it.
"""

from collections import Counter

from gradwire._shared.declarations import OPS
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.passes.product_transposes import FLAGS, flips_of
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.products.declarations import MAT_MUL_ADD

_ADD, _ADD_N, _BIAS_ADD = OPS["AddV2"], OPS["AddN"], OPS["BiasAdd"]


def fold_sums(program: Program, shapes: Shapes) -> Program:
    # A GPU's products are cuBLAS's, and its sums are better fused with what follows them.
    if shapes.device != "cpu":
        return program
    folder = _Folder(program, shapes)
    for step in program.steps:
        is_sum = step.op in (_ADD, _ADD_N) or (
            step.op is _BIAS_ADD and step.attrs.data_format == "NHWC"
        )
        if is_sum and shapes.way(step) is Way.KERNEL:
            folder.fold(step)
    steps = [folder.changes.get(step, step) for step in program.steps]
    return program.with_steps([x for x in steps if x is not None]) if folder.changes else program


class _Folder:
    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._program, self._shapes = program, shapes
        self._positions = {x: at for at, step in enumerate(program.steps) for x in step.outputs}
        self.changes: dict[Step, Step | None] = {}

    def fold(self, total: Step) -> None:
        counts = Counter(total.input_slots)
        first, *others = sorted(total.input_slots, key=lambda x: self._positions.get(x, -1))
        # What is left to add, of which the last is the newest.
        terms = [first]
        for number, term in enumerate(others, 1):
            if counts[term] > 1 or not self._can_add(term, terms[-1], total):
                terms.append(term)
                continue
            product, is_all = self._program.makers[term], len(terms) == 1 and number == len(others)
            output = total.outputs[0] if is_all else self._shapes.new_slot()
            attrs = dict(zip(("adj_x", "adj_y"), flips_of(product), strict=True))
            inputs, parts = [*product.inputs, terms[-1]], [product, total]
            self.changes[product] = self._shapes.step(MAT_MUL_ADD, inputs, attrs, [output], parts)
            terms[-1] = output
        if len(terms) == 1 and others:
            self.changes[total] = None
        elif len(terms) <= len(others):
            self.changes[total] = self._shapes.step(_ADD_N, [terms], {}, total.outputs, [total])

    def _can_add(self, term: int, addend: int, total: Step) -> bool:
        program, shapes, product = self._program, self._shapes, self._program.makers.get(term)
        if product is None or product.op not in FLAGS or shapes.way(product) is not Way.KERNEL:
            return False
        if term in program.result_slots or program.readers[term] != [total]:
            return False
        x, y, result, added = map(shapes.form, (*product.input_slots, term, addend))
        is_plain = len(y.shape) == 2 and (len(x.shape) == 2 or not flips_of(product)[0])
        if not (is_plain and x.dtype in MAT_MUL_ADD.dtypes and all(x.shape + y.shape)):
            return False
        rank = len(added.shape)
        is_row = added.shape == (1,) * (rank - 1) + result.shape[-1:] and rank <= len(result.shape)
        return is_row or shapes.are_alike(term, addend)
