"""AddN: sum = inputs[0] + inputs[1] + ..., in that order."""

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import NUMBERS
from gradwire_server.ops.contract import Footprint, Op, Spec, require_dtype, require_like


def check_add_n(inputs: list[Spec], attrs: None) -> Footprint:
    if not inputs:
        raise InvalidArgumentError("inputs is empty, expected 1 or more tensors")
    require_dtype("inputs[0]", inputs[0], NUMBERS)
    for position, term in enumerate(inputs):
        require_like(f"inputs[{position}]", term, "inputs[0]", inputs[0])
    return Footprint((inputs[0].without_value(),), work=len(inputs) * inputs[0].size)


OPS = [Op("AddN", "add_n", check_add_n)]
