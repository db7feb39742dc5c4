"""Fine-tunes a pretrained ONNX text encoder, from a process that has no framework.

It learns to tell what kind of thing a dictionary's definition describes: an animal, a food, an act,
and so on. The definitions and their 26 kinds are the nouns of WordNet 3.0, by Princeton
University's lexicographers. The model is all-MiniLM-L6-v2, by the sentence-transformers project
(Apache-2.0), as Xenova exported it to ONNX.

    apt-get install wordnet-base
    pip install ".[onnx]" huggingface_hub "tokenizers<1"
    python examples/fine_tune_minilm.py [--address HOST:PORT] [--out tuned.onnx]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import trange

import gradwire
import gradwire.onnx
from gradwire import ops, optim

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, MOST_TOKENS, TESTED = 32, 32, 1024
ENCODER_RATE, HEAD_RATE = 1e-4, 1e-2


class Definitions:
    def __init__(self, wordnet: Path) -> None:
        # The licence comes first, indented. Each other line has a kind second and a gloss last.
        lines = (wordnet / "data.noun").read_text(encoding="utf-8").splitlines()
        lines = [line for line in lines if line[:1].isdigit()]
        self.texts = [line.partition("|")[2].partition('; "')[0].strip() for line in lines]
        self.kinds, self.labels = np.unique([x.split()[1] for x in lines], return_inverse=True)
        self.test, self.train = np.split(np.random.default_rng(0).permutation(len(lines)), [TESTED])
        self._tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self._tokenizer.enable_truncation(MOST_TOKENS)
        self._tokenizer.enable_padding(pad_to_multiple_of=8)

    def batch(self, examples: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        encoded = self._tokenizer.encode_batch([self.texts[i] for i in examples])
        inputs = {
            "input_ids": np.array([x.ids for x in encoded]),
            "attention_mask": np.array([x.attention_mask for x in encoded]),
            "token_type_ids": np.array([x.type_ids for x in encoded]),
        }
        return inputs, self.labels[examples]


class Classifier:
    def __init__(self, client: gradwire.Client, classes: int) -> None:
        self.encoder = gradwire.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.weights = {
            k: client.variable(f"minilm/{k}", x) for k, x in self.encoder.weights.items()
        }
        self.head = client.variable("minilm/head", np.zeros((384, classes), np.float32))
        self.train, self.logits = client.function(self._train), client.function(self._logits)

    def _logits(self, inputs: Any) -> gradwire.Expression:
        states = self.encoder(inputs, self.weights)["last_hidden_state"]
        mask = ops.expand_dims(ops.cast(inputs["attention_mask"], np.float32), -1)
        return ops.sum(states * mask, 1) / ops.sum(mask, 1) @ self.head

    def _train(self, inputs: Any, labels: Any, pace: Any) -> Any:
        losses = ops.sparse_softmax_cross_entropy_with_logits(self._logits(inputs), labels).loss
        loss = ops.mean(losses, 0)
        # Of the table of tokens, only the batch's rows are updated.
        return (
            loss,
            optim.Adam(pace * ENCODER_RATE).minimize(loss, self.weights),
            optim.Adam(pace * HEAD_RATE).minimize(loss, self.head),
        )


def accuracy(model: Classifier, data: Definitions) -> float:
    batches = map(data.batch, np.split(data.test, TESTED // BATCH))
    return float(np.mean([model.logits(inputs).argmax(1) == labels for inputs, labels in batches]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="the server; the default is a private one")
    parser.add_argument("--wordnet", type=Path, default="/usr/share/wordnet")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--out", type=Path, help="write the tuned encoder to this ONNX file")
    options = parser.parse_args()
    if not (options.wordnet / "data.noun").is_file():
        parser.error(f"{options.wordnet} has no data.noun; install WordNet, or give --wordnet")

    data, random = Definitions(options.wordnet), np.random.default_rng(1)
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        model = Classifier(client, len(data.kinds))
        for step in (bar := trange(options.steps, disable=None)):
            batch = data.batch(random.choice(data.train, BATCH))
            bar.set_postfix(loss=float(model.train(*batch, 1 - step / options.steps)[0]))
        commonest = np.bincount(data.labels[data.test]).max() / TESTED
        print(f"test accuracy {accuracy(model, data):.1%}; the commonest kind is {commonest:.1%}")
        if options.out:
            gradwire.onnx.save(model.encoder, model.weights, options.out)
    print("Data: WordNet 3.0, Princeton University. Model: sentence-transformers and Xenova.")


if __name__ == "__main__":
    main()
