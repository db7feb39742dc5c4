"""The float models and their rows, each in a folder that also keeps all that is made from them."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.quantizing import photographs, sentences

TITLES = {"minilm": "MiniLM", "resnet18": "ResNet-18", "dinov2": "DINOv2-small"}
_ROWS, _QUICK_ROWS = (512, 128), (64, 16)


@dataclass(frozen=True)
class Subject:
    name: str
    folder: Path
    is_quick: bool = False

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def train(self) -> Path:
        return self.folder / "train.npz"

    @property
    def held(self) -> Path:
        return self.folder / "held.npz"


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Has `make` write the file unless it is there. A run that is cut short leaves none."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"unfinished-{path.name}")
        make(unfinished)
        unfinished.rename(path)
    return path


def kept(path: Path, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    return json.loads(made(path, lambda x: x.write_text(json.dumps(measure()))).read_text())


def subject(name: str, cache: Path, side: int, quick: bool) -> Subject:
    is_text = name == "minilm"
    whole = Subject(name, cache / (name if is_text else f"{name}-{side}"))
    made(whole.model, _download if is_text else lambda path: _export(name, side, path))
    found = Subject(name, whole.folder / "quick", quick) if quick else whole
    made(found.model, lambda path: path.hardlink_to(whole.model))
    if not found.held.exists():
        counts = _QUICK_ROWS if quick else _ROWS
        if is_text:
            train, held = sentences.sentences(*counts)
        else:
            files = photographs.photographs(cache / "photographs")
            train, held = photographs.crops(files, side, *counts)
        np.savez(found.train, **train)
        made(found.held, lambda path: np.savez(path, **held))
    return found


def _download(path: Path) -> None:
    shutil.copyfile(hf_hub_download(sentences.REPOSITORY, "onnx/model.onnx"), path)


def _export(name: str, side: int, path: Path) -> None:
    # These take seconds to import, and only a first run needs them.
    import torch
    import transformers

    if name == "resnet18":
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    else:
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 3, side, side),),
        path,
        dynamic_shapes={"pixel_values": {0: "batch"}},
        external_data=False,
        verbose=False,
    )
