"""A profile shows fused groups, with the ops and the places of the steps that they stand for."""

import json
import re
import sys

import pytest

from gradwire import ops
from tests.reference import normal


@pytest.mark.parametrize("is_published", [False, True])
def test_a_fused_group_has_all_its_ops_and_lines(compiled, tmp_path, is_published):
    @compiled.function
    def gate(x):
        y = ops.exp(-x)
        return {"y": ops.tanh(y) * x}

    line, x = sys._getframe().f_lineno - 3, normal((300, 40))
    gate.publish("gate", x)
    first, second = (
        f"line {n} in gate" if is_published else f"{__file__}:{n}" for n in (line, line + 1)
    )
    # The later calls are replayed.
    with compiled.profile() as profile:
        for _ in range(3):
            compiled.call("gate", x=x) if is_published else gate(x)
    row = rf"^ +3 .*%  (\w+)\[Neg Exp Tanh Mul\]: {re.escape(first)}, and 1 more$"
    (name,) = re.findall(row, str(profile), re.MULTILINE)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    groups = [(event["args"], event["dur"] > 0) for event in events if event["name"] == name]
    assert groups == [({"built": f"{first}; {second}", "ops": "Neg Exp Tanh Mul"}, True)] * 3
