"""What PyTorch's exporters make of training mode, functions, branches, norms and caches."""

import copy
import warnings

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import gradwire.onnx
from tests.frameworks.test_onnx_runtime import assert_near, in_onnx_runtime
from tests.onnx_files import normal, parsed, saved


class Call(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(*inputs, **self.layers)


def exported(folder, module, inputs, axes, dynamo, **options):
    """`axes` has the dynamic ones of each input."""
    if dynamo:
        each = [dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes]
        options |= {"dynamic_shapes": (tuple(each),), "verbose": False}
    else:
        options["dynamic_axes"] = dict(zip(inputs, axes, strict=True))
    with warnings.catch_warnings(action="ignore"):
        arguments = tuple(map(torch.as_tensor, inputs.values()))
        path = folder / "model.onnx"
        torch.onnx.export(
            module, arguments, path, input_names=list(inputs), dynamo=dynamo, **options
        )
    return gradwire.onnx.load(path)


def assert_same_with_gradient(client, model, module, shapes, **options):
    @client.function
    def run(x, upstream):
        y = model({"x": x}, **options)[model.outputs[0]]
        return y, gradwire.grad(y, x, upstream)

    for shape in shapes:
        y = module(x := torch.tensor(normal(1, *shape), requires_grad=True))
        y.backward(torch.tensor(upstream := normal(2, *y.shape)))
        for came, expected in zip(run(x.detach().numpy(), upstream), (y, x.grad), strict=True):
            assert_near(came, expected.detach().numpy())


def test_training_mode(cpu, tmp_path):
    """The default exporter writes every batch norm as in inference."""
    torch.manual_seed(0)
    layers = {
        "conv": nn.Conv1d(2, 4, 1),
        "a": nn.BatchNorm1d(4, momentum=0.3),
        "b": nn.BatchNorm1d(4),
    }
    module = Call(
        lambda x, conv, a, b: (y := b(a(conv(x)).relu()), functional.dropout(y, 0.25, True)),
        **layers,
    )
    mode = torch.onnx.TrainingMode.TRAINING
    x = normal(0, 6, 2, 50)
    model = exported(tmp_path, copy.deepcopy(module), {"x": x}, [[0]], False, training=mode)
    state = {k: torch.tensor(x) for k, x in model.weights.items() if k in module.state_dict()}
    module.load_state_dict(state, strict=False)
    outputs, statistics = cpu.run(model._run({"x": x}, training=True))
    y, dropped = outputs.values()
    for each in cpu.run(model({"x": x})).values():
        assert_near(each, module.eval()(torch.tensor(x))[0].detach().numpy())
    before = copy.deepcopy(module.state_dict())
    assert_near(y, module.train()(torch.tensor(x))[0].detach().numpy())
    assert abs((dropped == 0).mean() - 0.25) < 0.05
    assert_near(dropped, y * (dropped != 0) / 0.75)
    after, count = module.state_dict(), x.size // 2
    assert statistics.keys() == {name for name in after if "running" in name}
    for name, came in statistics.items():
        kept = (1 - module.layers[name.split(".")[1]].momentum) * before[name]
        # PyTorch divides the batch's variance by n - 1, and ONNX by n.
        share = (count - 1) / count if name.endswith("var") else 1
        assert_near(came, (kept + (after[name] - kept) * share).numpy(), 1e-5)
    assert_same_with_gradient(cpu, model, lambda x: module(x)[0], [(3, 2, 50)], training=True)


def norms():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 6, 1),
        nn.GroupNorm(2, 6),
        nn.LocalResponseNorm(4, alpha=0.5),
        nn.InstanceNorm2d(6, affine=True),
        nn.Conv2d(6, 4, 1),
    ]
    for parameter in nn.ModuleList(layers).parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return Call(
        lambda x, body: body(x).mean(3, keepdim=True).squeeze(3), body=nn.Sequential(*layers)
    )


@pytest.mark.parametrize(
    ("dynamo", "options"),
    [
        (False, {}),
        (False, {"export_modules_as_functions": {nn.Conv2d, nn.GroupNorm}}),
        pytest.param(True, {"optimize": False}, marks=pytest.mark.slow),
        pytest.param(True, {"opset_version": 23}, marks=pytest.mark.slow),
    ],
)
def test_norms_at_any_image_size(cpu, tmp_path, dynamo, options):
    module = norms().eval()
    model = exported(tmp_path, module, {"x": normal(0, 2, 3, 5, 6)}, [[0, 2, 3]], dynamo, **options)
    assert sum(model.weights[x].size for x in model.trainable) == sum(
        x.numel() for x in module.parameters()
    )
    assert_same_with_gradient(cpu, model, module, [(1, 3, 4, 7), (3, 3, 6, 2)])


@pytest.mark.parametrize(("heads", "mask"), [(4, None), (2, bool), (1, np.float32)])
def test_attention_with_a_row_that_is_all_masked(cpu, tmp_path, heads, mask):
    allowed = np.random.default_rng(0).random((5, 5)) < 0.7
    allowed[2] = False
    given = allowed if mask is bool else np.where(allowed, normal(3, 5, 5), -np.inf)
    text = f"""(float[n, 4, 5, 8] x) => (float[] y) {{
        k = Slice(x, zero, heads, one)
        v = Neg(k)
        y = Attention<is_causal = {int(mask is None)}>(x, k, v{", mask" * (mask is not None)})
    }}"""
    numbers = {"zero": [0], "one": [1], "heads": [heads]}
    model = gradwire.onnx.load(saved(tmp_path, parsed(text, 24, mask=given, **numbers)))

    def module(x):
        k, own = x[:, :heads], mask and torch.tensor(given)
        return functional.scaled_dot_product_attention(
            x, k, -k, own, is_causal=mask is None, enable_gqa=True
        )

    assert_same_with_gradient(cpu, model, module, [(2, 4, 5, 8)])


@pytest.mark.parametrize("axis", [0, -1])
def test_quantization_by_block_is_onnx_runtimes(cpu, tmp_path, axis):
    text = f"""(float[5, 7] x) => (float[5, 7] y) {{
        q = QuantizeLinear<axis = {axis}, block_size = 3>(x, scale, zero)
        y = DequantizeLinear<axis = {axis}, block_size = 3>(q, scale, zero)
    }}"""
    shape, inputs = (5, 3) if axis else (2, 7), {"x": normal(0, 5, 7)}
    scale, zero = 0.005 + abs(normal(1, *shape)) / 50, np.int8(20 * normal(2, *shape))
    path = saved(tmp_path, parsed(text, 21, scale=scale, zero=zero))
    came = cpu.function(gradwire.onnx.load(path))(inputs)["y"]
    np.testing.assert_array_equal(came, in_onnx_runtime(path, inputs))


def decoded(ids, mask, positions, *past, model):
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    found = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
    return found.logits, *(
        x for own in found.past_key_values.layers for x in (own.keys, own.values)
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Llama", "GPT2"])
@pytest.mark.parametrize(
    ("dynamo", "options"),
    [(False, {}), (True, {}), (True, {"optimize": False}), (True, {"opset_version": 23})],
)
def test_a_decoder_that_was_exported_with_a_cache(cpu, tmp_path, family, dynamo, options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 30}
    own = {"num_key_value_heads": 2, "intermediate_size": 24} if family == "Llama" else {}
    config = getattr(transformers, f"{family}Config")(**sizes, **own, initializer_range=0.2)
    decoder = transformers.AutoModelForCausalLM.from_config(config).eval()
    names = [f"past_key_values.{i}.{part}" for i in range(2) for part in ("key", "value")]
    inputs = {
        "input_ids": np.ones((3, 5), int),
        "attention_mask": np.ones((3, 11), int),
        "position_ids": np.tile(np.arange(6, 11), (3, 1)),
    } | {name: normal(0, 3, own.get("num_key_value_heads", 4), 6, 4) for name in names}
    axes = [[0, 1]] * 3 + [[0, 2]] * 4
    model = exported(tmp_path, Call(decoded, model=decoder).eval(), inputs, axes, dynamo, **options)
    assert model.inputs == ["input_ids", "attention_mask"]
    table = decoder.get_input_embeddings().weight
    (name,) = [k for k, x in model.weights.items() if np.array_equal(x, table.detach())]

    @cpu.function
    def run(inputs, weight, upstream):
        logits = model(inputs, {name: weight})[model.outputs[0]]
        return logits, gradwire.grad(logits, weight, upstream)

    for shape in (2, 7), (1, 1), (4, 3):
        ids, mask = torch.randint(30, shape), torch.ones(shape, dtype=int)
        mask[1:, -2:] = 0
        logits = decoder(input_ids=ids, attention_mask=mask).logits
        upstream = normal(1, *logits.shape)
        (gradient,) = torch.autograd.grad(logits, table, torch.tensor(upstream))
        given = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
        came = run(given, model.weights[name], upstream)
        assert_near(came[0], logits.detach().numpy())
        assert_near(came[1], gradient.numpy())
