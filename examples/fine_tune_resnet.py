"""Exports an image classifier from PyTorch, and fine-tunes all of it under a new head.

It learns ten kinds of clothing. The pictures and their labels are Fashion-MNIST, by Han Xiao,
Kashif Rasul and Roland Vollgraf of Zalando (MIT licence). The model is Microsoft's ResNet-18
(Apache-2.0). Only the export needs PyTorch.

    apt-get install dataset-fashion-mnist
    pip install ".[onnx]" torch transformers onnxscript
    python examples/fine_tune_resnet.py resnet
"""

import gzip
from pathlib import Path

import numpy as np
import torch
import transformers
from tuning_example import main, save_splits

REPOSITORY, SOURCE, SIDE = "microsoft/resnet-18", Path("/usr/share/datasets/fashion-mnist"), 96
ROWS = {"test": 4096, "validation": 256, "train": 2048}
FLAGS = "--head 10 --loss cross-entropy --batch-size 16 --lr 2e-4 --schedule cosine --warm-up 10"
# Of ImageNet's colours, by which the model's own training was normalised.
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def prepare(fashion: Path, folder: Path) -> None:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((fashion / name).read_bytes()), np.uint8, -1, header)

    count = sum(ROWS.values())
    grey = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[:count]
    large = torch.nn.functional.interpolate(torch.tensor(grey) / 255, SIDE, mode="bilinear")
    pixels = ((large - MEAN) / DEVIATION).half()
    labels = read("train-labels-idx1-ubyte.gz", 8)
    save_splits(folder, ROWS, pixel_values=pixels.numpy(), labels=labels)

    model = transformers.AutoModelForImageClassification.from_pretrained(REPOSITORY).eval()
    shapes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(model, (pixels[:2].float(),), folder / "model.onnx", dynamic_shapes=shapes)


if __name__ == "__main__":
    main(__doc__, prepare, SOURCE, FLAGS)
