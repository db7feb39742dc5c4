"""A published program's labels, in its profiles, its errors and its checkpoints."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, ops
from gradwire._onnx.publishing import Publisher
from gradwire._onnx.recipe import Recipe
from gradwire.v1.service_pb2 import Label, Program, RunRequest
from tests.messages import refusal, tensor
from tests.onnx_files import normal, parsed, saved

X, IDS = normal(0, 4, 3), np.int32([0, 3])


def publish_lookup(client):
    """Gives the line of its GatherV2, which is followed by that of its Tanh."""

    @client.function
    def lookup(x, ids):
        rows = ops.gather_v2(x, ids, 0)
        y = ops.tanh(rows)
        return {"y": y, "slope": gradwire.grad(y, rows)}

    lookup.publish("lookup", X, IDS)
    return sys._getframe().f_lineno - 5


def profile_of(client, name, **inputs):
    with client.profile() as profile:
        client.call(name, **inputs)
    return profile


def test_lines_outlast_a_restart_and_files_stay_at_home(start, tmp_path):
    server = start(f"--state-dir={tmp_path}")
    with server.client() as client:
        line = publish_lookup(client)
    server.restart(clean=True)
    stored = b"".join(x.read_bytes() for x in tmp_path.rglob("*") if x.is_file())
    assert b" in lookup" in stored
    assert Path(__file__).stem.encode() not in stored
    with server.client() as client:
        printed = str(profile_of(client, "lookup", x=X, ids=IDS))
        for op, place in {
            "GatherV2": f"line {line}",
            "Tanh": f"line {line + 1}",
            "TanhGrad": f"the gradient of line {line + 1}",
        }.items():
            assert re.search(f"^ +1 .*%  {op}: {place} in lookup$", printed, re.MULTILINE)
        words = rf"^GatherV2: .* \(step 0\); built at line {line} in lookup$"
        with pytest.raises(InvalidArgumentError, match=words):
            client.call("lookup", x=X, ids=[9])


def test_a_model_is_profiled_and_blamed_by_node_and_module(owner, tmp_path):
    text = "(int64[batch] ids) => (float[batch, 3] y) { rows = Gather(table, ids) y = Tanh(rows) }"
    model = parsed(text, table=X)
    gather, tanh = model.graph.node
    gather.name, tanh.name = "/embed/Gather\x1b", "node_tanh"
    tanh.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head.act', 'tanh']")
    loaded = Recipe().load(Path(saved(tmp_path, model)))
    Publisher(owner, loaded, "m", Recipe()).with_variables(replace=False)
    profile = profile_of(owner, "m/gradients", ids=[1], upstream=X[:1])
    assert "the gradient of node 'node_tanh' (Tanh) in head.act" in str(profile)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    label = r"node '/embed/Gather\x1b' (Gather)"
    assert {"built": label} in [x["args"] for x in events if x["name"] == "GatherV2"]
    with pytest.raises(InvalidArgumentError, match=f"; built at {re.escape(label)}$"):
        owner.call("m/forward", ids=[9])


def test_a_refused_publication_names_the_line_once(owner):
    w = owner.variable("w", X)
    wrong = owner.function(lambda x: {"y": ops.neg(x) @ w})
    w.delete()
    owner.variable("w", X[0])
    with pytest.raises(InvalidArgumentError, match=f"built at {re.escape(__file__)}") as caught:
        wrong.publish("wrong", X.T)
    assert str(caught.value).count("built at") == 1


def test_a_program_that_fits_a_message_only_without_labels_is_published(start):
    # Each line has a label of about 250 bytes, and a step of about 12.
    source = f"def {'f' * 240}(x):\n" + "    x = -x\n" * 400 + "    return {'y': x}"
    exec(source, scope := {})
    with start("--max-message-size=64KiB").client() as client:
        client.function(scope["f" * 240]).publish("long", X)
        printed = str(profile_of(client, "long", x=X))
    assert re.search("^Neg +400 ", printed, re.MULTILINE)
    assert "op and place" not in printed


def two_steps(*labels):
    program = Program(labels=labels)
    program.steps.add().neg.x.CopyFrom(tensor(X))
    program.steps.add().exp.x.step_output.step = 0
    program.fetch.add().step_output.step = 1
    return RunRequest(program=program, profile=True)


def test_any_client_can_label_steps_and_read_a_profile(stub):
    label = Label(text="größe", steps=[0], gradient_steps=[1])
    profile = stub.Run(two_steps(label)).profile
    assert [(x.op, x.steps) for x in profile.entries] == [("Neg", [0]), ("Exp", [1])]
    assert [x.seconds for x in profile.entries] == profile.step_seconds
    assert (profile.step_ops, profile.labels) == (["Neg", "Exp"], [label])


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([Label(steps=[0])], "printable characters"),
        ([Label(text="a" * 257, steps=[0])], "printable characters"),
        ([Label(text="a\nb", steps=[0])], "printable characters"),
        ([Label(text="a")], "1 or more steps"),
        ([Label(text="a", steps=[2])], "one of the program's 2"),
        ([Label(text="a", steps=[1]), Label(text="b", gradient_steps=[1])], "no other label"),
        ([Label(text="a", steps=[0])] * 40_000, "limit of 32768 labels"),
    ],
)
def test_wrong_labels_are_refused(stub, labels, words):
    assert words in str(refusal(stub.Run, two_steps(*labels)))
