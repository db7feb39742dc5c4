"""Exports a language model from PyTorch, and fine-tunes it with adapters.

It learns to write a dictionary. The text is the nouns of WordNet 3.0 with their definitions, by
Princeton University's lexicographers. The model is SmolLM2-135M-Instruct, by Hugging Face
(Apache-2.0). Only the export needs PyTorch.

    apt-get install wordnet-base
    pip install ".[onnx]" torch transformers onnxscript
    python examples/fine_tune_smollm.py smollm
"""

from pathlib import Path

import numpy as np
import torch
import transformers
from tuning_example import WORDNET, main, nouns, save_splits

REPOSITORY, SOURCE, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", WORDNET, 128
ROWS = {"test": 48, "validation": 8, "train": 40}
FLAGS = "--lora 8 --loss next-token --batch-size 2 --lr 1e-3 --schedule linear"


def prepare(wordnet: Path, folder: Path) -> None:
    tokenizer, count = transformers.AutoTokenizer.from_pretrained(REPOSITORY), sum(ROWS.values())
    # The entries run on from row to row, so no row needs padding. Each has four tokens or more.
    entries = [f"{word}: {text}\n" for word, _, text in nouns(wordnet)[: count * TOKENS // 4]]
    ids = np.concatenate(tokenizer(entries).input_ids)[: count * TOKENS].reshape(count, TOKENS)
    arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    save_splits(folder, ROWS, **arrays)

    model = transformers.AutoModelForCausalLM.from_pretrained(
        REPOSITORY, dtype=torch.float32, use_cache=False
    ).eval()
    example = {name: torch.tensor(x[:2]) for name, x in arrays.items()}
    shapes = {name: {0: "batch", 1: "tokens"} for name in arrays}
    torch.onnx.export(model, (), folder / "model.onnx", kwargs=example, dynamic_shapes=shapes)


if __name__ == "__main__":
    main(__doc__, prepare, SOURCE, FLAGS)
