"""PyTorch's loops, branches and recurrent layers, exported, give its outputs and gradients."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gradwire.onnx
from gradwire import InvalidArgumentError
from harness.zoo.architectures import Net
from harness.zoo.exporting import export, free_axes
from tests.frameworks.test_onnx_runtime import assert_near, in_onnx_runtime
from tests.frameworks.zoo.comparing import compare

SIZES = (2, 5), (3, 4), (1, 1), (4, 7)
slow = pytest.mark.slow


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(3, 3), nn.Linear(3, 3)


class Stacks(TwoLayers):
    def forward(self, x):
        h, outputs = torch.zeros(x.size(0), 3), []
        for t in range(x.size(1)):
            h = torch.tanh(self.a(x[:, t]) + self.b(h))
            outputs.append(h)
        return torch.stack(outputs, 1)


class Unbinds(TwoLayers):
    def forward(self, x):
        h, rows = torch.zeros(x.size(0), 3), x.unbind(1)
        outputs = [h]
        for t in range(len(rows)):
            h = torch.tanh(self.a(rows[t]) + self.b(h))
            outputs += [h]
        return torch.cat(outputs, 1)


class Counts(TwoLayers):
    def forward(self, x):
        i = 1
        while i < x.size(1):
            x = torch.tanh(self.a(x)) + self.b(x)
            i += 2
        return self.a(self.b(x))


class Breaks(TwoLayers):
    def forward(self, x):
        for _ in range(30):
            x = 2 * x + torch.sin(self.a(x))
            if x.abs().sum() > 100:
                break
        return self.b(x)


class Nests(TwoLayers):
    def forward(self, x):
        h = self.b(x[:, 0])
        for t in range(x.size(1)):
            for _ in range(2):
                h = torch.tanh(self.a(h) + x[:, t])
            if t > 0:
                h = h + self.b(x[:, t - 1])
        return h


class Branches(TwoLayers):
    def forward(self, x):
        if x.size(0) % 2 * x.abs().sum() > 0:
            return self.a(x).sin()
        return self.b(x).cos()


class NeverSays(TwoLayers):
    def forward(self, x):
        while x.abs().sum() < 100:
            x = 2 * x + self.a(x)
        return x


def series(batch, length):
    return {"x": torch.randn(batch, length, 3)}


def check(cpu, folder, module, inputs, how, sizes=SIZES):
    example, *calls = [inputs(*x) for x in sizes]
    exported = module.eval()
    if how == "jit":
        with warnings.catch_warnings(action="ignore"):
            exported = torch.jit.script(module)
    path = folder / "model.onnx"
    export(path, exported, example, free_axes(example, calls[0]), how == "dynamo")
    model = gradwire.onnx.load(path)
    compare(cpu, model, module, example, calls)

    weights = {name: 0.5 * model.weights[name] for name in model.trainable}
    gradwire.onnx.save(model, weights, folder / "saved.onnx")
    given = {name: x.numpy() for name, x in calls[0].items()}
    came = cpu.run(model(given, weights)["output"])
    assert_near(came, in_onnx_runtime(folder / "saved.onnx", given))
    return model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", [Stacks, Unbinds, Counts, Breaks, Nests, Branches])
def test_torchscript(cpu, tmp_path, kind):
    check(cpu, tmp_path, kind(), series, "jit")


def test_a_loop_that_only_data_ends_is_refused(cpu, tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"Loop: its end depends on values.*`break`"):
        check(cpu, tmp_path, NeverSays(), series, "jit")


def with_cond(m, x):
    is_odd = x.shape[0] % 2 * x.abs().sum() > 0
    return torch.cond(is_odd, lambda x: m.a(x).sin(), lambda x: m.b(x).cos(), (x,))


def with_scan(m, x):
    def turn(h, row):
        h = torch.tanh(m.a(row) + m.b(h))
        return h, h.clone()

    return scan(turn, torch.zeros(x.shape[0], 3), x.transpose(0, 1))[1]


def with_while(m, x):
    def turn(i, x):
        return i + 1, m.a(x).tanh() + m.b(x)

    return while_loop(lambda i, _: i < 4, turn, (torch.tensor(0), x))[1]


def plain_cond(m, x):
    return m.a(x).sin() if len(x) % 2 else m.b(x).cos()


def plain_scan(m, x):
    return Stacks.forward(m, x).transpose(0, 1)


def plain_while(m, x):
    for _ in range(4):
        x = m.a(x).tanh() + m.b(x)
    return x


@slow
@pytest.mark.parametrize(
    ("function", "plain"),
    [(with_cond, plain_cond), (with_scan, plain_scan), (with_while, plain_while)],
)
def test_the_default_exporters_control_flow(cpu, tmp_path, function, plain):
    module = Net(function, a=nn.Linear(3, 3), b=nn.Linear(3, 3)).eval()
    example, *calls = [series(*x) for x in SIZES]
    export(tmp_path / "model.onnx", module, example, {"x": [0, 1]}, True)
    module.function = plain
    compare(cpu, gradwire.onnx.load(tmp_path / "model.onnx"), module, example, calls)


@pytest.mark.parametrize("how", ["trace", pytest.param("dynamo", marks=slow)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}),
        (nn.GRU, {"bias": False, "bidirectional": True}),
        (nn.LSTM, {}),
    ],
)
def test_a_recurrent_layer_with_a_learned_start_runs_twice(cpu, tmp_path, kind, options, how):
    def forward(m, x):
        start = m.start.expand(-1, x.shape[0], -1).contiguous()
        first, state = m.rnn(x, (start, start) if kind is nn.LSTM else start)
        return first + m.rnn(x.flip(1), state)[0]

    rnn = kind(3, 4, 2, batch_first=True, **options)
    start = nn.Parameter(torch.randn(2 + 2 * rnn.bidirectional, 1, 4))
    # The default exporter unrolls an RNN.
    sizes = [(batch, 5) for batch, _ in SIZES] if (kind, how) == (nn.RNN, "dynamo") else SIZES
    check(cpu, tmp_path, Net(forward, rnn=rnn, start=start), series, how, sizes)


def test_packed_sequences(cpu, tmp_path):
    def forward(m, x, lengths):
        y, (h, c) = m.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(y, batch_first=True)[0].sum(1) + torch.cat([h[-1], c[-2]], 1)

    def inputs(batch, length):
        return series(batch, length) | {"lengths": 1 + 3 * torch.arange(batch) % length}

    rnn = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
    check(cpu, tmp_path, Net(forward, rnn=rnn), inputs, "trace")


@pytest.mark.parametrize("how", ["trace", pytest.param("dynamo", marks=slow)])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_bags_of_any_sizes(cpu, tmp_path, mode, how):
    def inputs(bags, size):
        # Only the default exporter gives an empty bag the maximum that PyTorch does.
        is_even = (mode, how) == ("max", "trace")
        offsets = torch.arange(bags) * size if is_even else torch.arange(bags) ** 2 // 2
        given = {"ids": torch.randint(9, (bags * size,)), "offsets": offsets}
        return given | ({"shares": torch.randn(bags * size)} if mode == "weighted" else {})

    bag = nn.EmbeddingBag(9, 4, mode=mode.replace("weighted", "sum"))
    model = check(cpu, tmp_path, Net(lambda m, *x: m.bag(*x), bag=bag), inputs, how)

    # A step leaves the rows that no bag has as they are, though it decays the others.
    table = cpu.variable("table", model.weights["bag.weight"])
    given = {name: x.numpy() for name, x in inputs(2, 2).items()}
    loss = gradwire.ops.sum(model(given, {"bag.weight": table})["output"], [0, 1])
    cpu.run(gradwire.optim.AdamW(0.1, weight_decay=0.5).minimize(loss))
    moved = (cpu.run(table) != model.weights["bag.weight"]).any(1)
    table.delete()
    assert np.flatnonzero(moved).tolist() == np.unique(given["ids"]).tolist()
