"""English sentences: the examples of use in WordNet 3.0, by Princeton's lexicographers."""

import re

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from examples.tuning_example import WORDNET

REPOSITORY, TOKENS = "Xenova/all-MiniLM-L6-v2", 24
# Most of the shorter examples are phrases.
_LEAST_WORDS = 12


def sentences(*counts: int) -> list[dict[str, np.ndarray]]:
    """MiniLM's inputs for each count of rows. No sentence comes twice."""
    if not WORDNET.is_dir():
        raise click.ClickException(f"{WORDNET} is missing: apt-get install wordnet-base")
    text = "".join(x.read_text(encoding="utf-8") for x in sorted(WORDNET.glob("data.*")))
    found = {x for x in re.findall(r'; "([^"\n]+)"', text) if len(x.split()) >= _LEAST_WORDS}
    chosen = np.random.default_rng(0).permutation(sorted(found))[: sum(counts)]
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    parts = [tokenizer.encode_batch(x.tolist()) for x in np.split(chosen, np.cumsum(counts)[:-1])]
    return [
        {
            "input_ids": np.array([x.ids for x in part]),
            "attention_mask": np.array([x.attention_mask for x in part]),
            "token_type_ids": np.array([x.type_ids for x in part]),
        }
        for part in parts
    ]
