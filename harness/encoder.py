"""The "encoder" workload: all-MiniLM-L6-v2, by the sentence-transformers project.

Both forms come from the Hugging Face hub. Xenova exported the ONNX one.
"""

import numpy as np

import gradwire
import gradwire.onnx
from gradwire import ops

OUTPUT, VOCABULARY = "last_hidden_state", 30522


def load():
    from huggingface_hub import hf_hub_download

    return gradwire.onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def load_in_pytorch(attention="sdpa"):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.BertModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2",
        add_pooling_layer=False,
        attn_implementation=attention,
    ).eval()


def batch(random, texts=8, tokens=64):
    """Ids, a mask that hides up to half of each text, and the tokens' types."""
    lengths = random.integers(tokens // 2, tokens + 1, (texts, 1))
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    return random.integers(0, VOCABULARY, mask.shape), mask, random.integers(0, 2, mask.shape)


def step(client):
    """It gives the loss, and leaves a dense gradient for every weight on the server."""
    model = load()
    weights = {name: client.variable(f"encoder/{name}", x) for name, x in model.weights.items()}

    @client.function
    def gradients(*inputs):
        states = model(dict(zip(model.inputs, inputs, strict=True)), weights)[OUTPUT]
        loss = ops.mean(ops.square(states), [0, 1, 2])
        return loss, gradwire.keep(gradwire.grad(loss, weights))

    return lambda *inputs: gradients(*inputs)[0]


def step_in_pytorch(attention):
    import torch

    model = load_in_pytorch(attention)

    def gradients(*inputs):
        model.zero_grad()
        loss = model(*map(torch.from_numpy, inputs)).last_hidden_state.square().mean()
        loss.backward()
        return loss.item()

    return gradients
