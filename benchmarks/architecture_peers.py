"""The real architectures in PyTorch, with seeded random weights, and their ONNX exports."""

import hashlib
import inspect
import os
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

from benchmarks.architectures import (
    ADAPTED,
    ARCHITECTURES,
    CLASSES,
    RANK,
    VOCABULARY,
    WEIGHT_DECAY,
)

CACHE = Path(os.environ.get("BENCH_CACHE", Path(__file__).parent.parent / "build/bench-cache"))


class _Logits(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


class _Adapted(torch.nn.Module):
    def __init__(self, frozen: torch.nn.Linear, first_down: np.ndarray) -> None:
        super().__init__()
        self.frozen, self.down = frozen, torch.nn.Parameter(torch.tensor(first_down))
        self.up = torch.nn.Parameter(torch.zeros(frozen.out_features, RANK))

    def forward(self, x: torch.Tensor) -> Any:
        return self.frozen(x) + functional.linear(functional.linear(x, self.down), self.up)


def _untrained(name: str) -> Any:
    # fmt: off
    if name == "decoder":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(
            vocab_size=VOCABULARY, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
            num_attention_heads=9, num_key_value_heads=3, rms_norm_eps=1e-5,
            tie_word_embeddings=True, use_cache=False,
        ))
    if name == "vit":
        return transformers.ViTForImageClassification(transformers.ViTConfig(
            hidden_size=192, num_hidden_layers=6, num_attention_heads=3, intermediate_size=768,
            image_size=64, patch_size=8, num_labels=CLASSES,
        ))
    if name == "resnet":
        return transformers.ResNetForImageClassification(transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512],
            num_labels=CLASSES,
        ))
    # fmt: on
    config = transformers.MobileNetV2Config(image_size=96, num_labels=CLASSES)
    return transformers.MobileNetV2ForImageClassification(config)


def _example(name: str) -> dict[str, torch.Tensor]:
    arrays, batch, *_ = ARCHITECTURES[name]
    named = zip(arrays, batch(np.random.default_rng(1)), strict=True)
    return {key: torch.from_numpy(x) for key, x in named if key != "labels"}


@torch.no_grad()
def _module(name: str) -> _Logits:
    torch.manual_seed(0)
    example = _example(name)
    module = _Logits(_untrained(name), list(example))
    # As after training, no two biases or scales are equal. The exporter would merge them.
    for vector in (x for x in module.parameters() if x.ndim == 1):
        vector += 0.02 * torch.randn_like(vector)
    # With the statistics that a batch norm starts with, MobileNet's activations would underflow.
    if norms := [x for x in module.modules() if isinstance(x, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
        module.train()(*example.values())
    return module.eval()


def exported(name: str) -> Path:
    """Kept until a library or the code that makes the model changes."""
    makers = _untrained, _module, _export
    made_of = [*map(version, ("torch", "transformers")), *map(inspect.getsource, makers)]
    path = CACHE / f"{name}.{hashlib.sha256(repr(made_of).encode()).hexdigest()[:12]}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        _export(name, partial := path.with_suffix(".partial"))
        if name == "decoder":
            weights: Any = ARCHITECTURES[name].recipe().load(partial).weights
            np.savez(path.with_suffix(".npz"), **{k: weights[k] for k in weights if "lora_A" in k})
        partial.rename(path)
    return path


def _export(name: str, path: Path) -> None:
    example = _example(name)
    free = {0: "batch", 1: "tokens"} if name == "decoder" else {0: "batch"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _module(name),
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=["logits"],
            dynamic_axes=dict.fromkeys(example, free),
            dynamo=False,
            do_constant_folding=False,
        )


def _add_adapters(module: torch.nn.Module, export: Path) -> None:
    """They start from the values that gradwire draws."""
    module.requires_grad_(False)
    with np.load(export.with_suffix(".npz")) as first:
        for path, layer in list(module.named_modules()):
            if path.endswith(ADAPTED):
                module.set_submodule(path, _Adapted(layer, first[f"{path}.weight.lora_A"]))


def step(name: str, *, compiled: bool = False, device: str = "cpu") -> Callable[..., float]:
    """A function from a batch to the loss before its update."""
    module: Any = _module(name)
    if name == "decoder":
        _add_adapters(module, exported(name))
    module.to(device, memory_format=torch.channels_last)
    trained = [x for x in module.parameters() if x.requires_grad]
    rate = ARCHITECTURES[name].rate
    adamw = torch.optim.AdamW(trained, rate, weight_decay=WEIGHT_DECAY, fused=True)

    def of_images(pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = module(pixels.contiguous(memory_format=torch.channels_last))
        return functional.cross_entropy(logits, labels)

    def of_texts(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        # Shifting the labels, and not the logits, copies none of those.
        labels = functional.pad(ids[:, 1:], (0, 1), value=-100)
        return functional.cross_entropy(module(ids, mask).flatten(0, 1), labels.flatten())

    loss_of: Any = of_texts if name == "decoder" else of_images
    if compiled:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "inductor")
        # Otherwise the models before this one would count against its limit on recompiling.
        torch.compiler.reset()
        loss_of = torch.compile(loss_of, dynamic=False)

    def train(*batch: np.ndarray) -> float:
        loss = loss_of(*(torch.from_numpy(x).to(device) for x in batch))
        loss.backward()
        adamw.step()
        adamw.zero_grad()
        return float(loss.item())

    return train
