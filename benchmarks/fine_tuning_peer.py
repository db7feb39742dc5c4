"""PyTorch's side of `benchmarks.fine_tuning`, in a process that imports nothing of gradwire.

Its folder has plan.json, the first values of the new layers, and the batches in their order. It
holds one batch at a time. Every model is in eval mode, as it was exported, so nothing drops out.
"""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Batch = dict[str, np.ndarray]

_ROWS_AT_ONCE = {"cross-entropy": 64, "next-token": 2}


def fingerprint(matrix: np.ndarray) -> str:
    """An export renames the matrices, so their values tell which layer an adapter is for."""
    return hashlib.sha256(np.ascontiguousarray(matrix)).hexdigest()


def typed(batch: Batch) -> Batch:
    return {k: x.astype(np.float32 if x.dtype.kind == "f" else np.int64) for k, x in batch.items()}


def figures(predict: Callable[[Batch], np.ndarray], path: Path, loss: str) -> dict[str, float]:
    """By plain formulas. The examples' texts have no padding."""
    data, size, losses, hits = dict(np.load(path)), _ROWS_AT_ONCE[loss], [], []
    for start in range(0, len(next(iter(data.values()))), size):
        batch = typed({name: x[start : start + size] for name, x in data.items()})
        labels = batch.pop("labels", None)
        logits = predict(batch)
        if labels is None:
            logits, labels = logits[:, :-1], batch["input_ids"][:, 1:]
        logits = logits - logits.max(-1, keepdims=True)
        chosen = np.take_along_axis(logits, labels[..., None], -1)[..., 0]
        losses.append(np.log(np.exp(logits).sum(-1)) - chosen)
        hits.append(logits.argmax(-1) == labels)
    return {"loss": float(np.concatenate(losses).mean()), "accuracy": np.concatenate(hits).mean()}


def _model(name: str, repository: str, start: Any) -> tuple[Any, Callable[[Any], Any]]:
    """With the function from a batch to its logits."""
    import torch
    import transformers

    if name == "smollm":
        decoder = transformers.AutoModelForCausalLM.from_pretrained(
            repository, dtype=torch.float32, use_cache=False
        )
        return decoder.requires_grad_(False), lambda batch: decoder(**batch).logits

    head = torch.nn.Linear(*start["head.weight"].shape[::-1])
    head.load_state_dict({k: torch.tensor(start[f"head.{k}"]) for k in ("weight", "bias")})
    if name == "resnet":
        body = transformers.ResNetModel.from_pretrained(repository)
        # The exporter has folded each batch norm into its convolution, so the same is done here.
        for layer in [x for x in body.modules() if hasattr(x, "normalization")]:
            layer.convolution = torch.nn.utils.fuse_conv_bn_eval(*list(layer.children())[:2])
            layer.normalization = torch.nn.Identity()
        body.requires_grad_(True)
    else:
        body = transformers.BertModel.from_pretrained(repository, add_pooling_layer=False)
        body.requires_grad_(False)

    def logits(batch: Any) -> Any:
        if name == "resnet":
            return head(body(**batch).pooler_output.flatten(1))
        mask = batch["attention_mask"][..., None]
        return head((body(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))

    return torch.nn.ModuleList([body, head]), logits


def _adapt(model: Any, start: Any, scale: float) -> Callable[[], None]:
    """Gives the function that merges the adapters into their matrices."""
    import torch

    def add_change(layer: Any, inputs: Any, output: Any) -> Any:
        thin = inputs[0] @ layer.down.T
        return output + (thin if scale == 1 else scale * thin) @ layer.up.T

    hooks = {}
    for layer in [x for x in model.modules() if isinstance(x, torch.nn.Linear)]:
        if (key := fingerprint(layer.weight.detach().numpy())) in start:
            layer.down = torch.nn.Parameter(torch.tensor(start[key]))
            layer.up = torch.nn.Parameter(torch.zeros(layer.out_features, len(layer.down)))
            hooks[layer] = layer.register_forward_hook(add_change)

    @torch.no_grad()
    def merge() -> None:
        for layer, hook in hooks.items():
            hook.remove()
            layer.weight += scale * layer.up @ layer.down

    return merge


def _batches(path: Path, names: list[str], count: int) -> Iterator[Batch]:
    with path.open("rb") as file:
        for _ in range(count):
            yield typed({name: np.load(file) for name in names})


def main(folder: Path) -> None:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    plan, start = json.loads((folder / "plan.json").read_text()), np.load(folder / "start.npz")
    model, logits_of = _model(plan["name"], plan["repository"], start)
    merge = _adapt(model, start, plan["scale"])
    trained = [x for x in model.parameters() if x.requires_grad]
    print(f"{sum(x.numel() for x in trained)} parameters train")

    def tensors(batch: Batch) -> dict[str, Any]:
        return {name: torch.from_numpy(x) for name, x in batch.items()}

    optimizer = torch.optim.AdamW(trained, plan["lr"])
    kind = {"constant": "constant_with_warmup"}.get(plan["schedule"], plan["schedule"])
    schedule = transformers.get_scheduler(kind, optimizer, plan["warm_up"], plan["steps"])
    for batch in map(tensors, _batches(folder / "batches", plan["arrays"], plan["steps"])):
        labels = batch.pop("labels", None)
        if labels is None:
            labels = torch.nn.functional.pad(batch["input_ids"][:, 1:], (0, 1), value=-100)
        loss = torch.nn.functional.cross_entropy(logits_of(batch).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    merge()
    torch.save(model.state_dict(), folder / "tuned.pt")
    print("wrote tuned.pt", flush=True)

    if sys.argv[2:]:
        with torch.no_grad():
            found = figures(
                lambda x: logits_of(tensors(x)).numpy(), Path(sys.argv[2]), plan["loss"]
            )
        print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
