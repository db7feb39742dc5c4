"""Fine-tunes a text encoder from a model hub, with a new head and adapters, and no framework.

It learns to tell what kind of thing a dictionary's definition describes: an animal, a food, an act,
and so on. The definitions and their 26 kinds are the nouns of WordNet 3.0, by Princeton
University's lexicographers. The model is all-MiniLM-L6-v2, by the sentence-transformers project
(Apache-2.0), as Xenova exported it to ONNX.

    apt-get install wordnet-base
    pip install ".[onnx]" huggingface_hub "tokenizers<1"
    python examples/fine_tune_minilm.py minilm
"""

import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tuning_example import WORDNET, main, nouns, save_splits

REPOSITORY, SOURCE, TOKENS = "Xenova/all-MiniLM-L6-v2", WORDNET, 24
ROWS = {"test": 4096, "validation": 512, "train": 4096}
FLAGS = "--head 26 --pool mean --lora 8 --loss cross-entropy"
FLAGS += " --batch-size 32 --lr 3e-3 --schedule linear"


def prepare(wordnet: Path, folder: Path) -> None:
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    _, kinds, definitions = zip(*nouns(wordnet)[: sum(ROWS.values())], strict=True)
    encoded = tokenizer.encode_batch(definitions)
    save_splits(
        folder,
        ROWS,
        input_ids=np.array([x.ids for x in encoded]),
        attention_mask=np.array([x.attention_mask for x in encoded]),
        token_type_ids=np.array([x.type_ids for x in encoded]),
        labels=np.array(kinds),
    )


if __name__ == "__main__":
    main(__doc__, prepare, SOURCE, FLAGS)
