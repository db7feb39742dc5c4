"""Draws which pixels of a photograph decide a pretrained image model's answer.

The model is ResNet-50 (He, Zhang, Ren and Sun), as Microsoft publishes it (Apache-2.0). PyTorch
only exports it, once. The map is the mean size of the input's gradient over noisy copies, after
SmoothGrad (Smilkov and others). The default photograph is Stefan van der Walt's of a cat (CC0).

    pip install ".[onnx]" matplotlib pillow scikit-image torch transformers onnxscript
    python examples/saliency.py [PHOTOGRAPH] [--address HOST:PORT]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import gradwire
import gradwire.onnx
from gradwire import ops

REPOSITORY = "microsoft/resnet-50"
SIDE, COPIES, NOISE = 224, 16, 0.3
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def export(path: Path) -> None:
    import torch
    import transformers

    module = transformers.AutoModelForImageClassification.from_pretrained(REPOSITORY).eval()
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": ["images"], "output_names": ["logits"]}
    example = torch.zeros(2, 3, SIDE, SIDE)
    torch.onnx.export(
        module, (example,), path, dynamic_shapes=({0: "batch"},), verbose=False, **names
    )


def saliency(client: gradwire.Client, path: Path, pixels: np.ndarray) -> tuple[int, np.ndarray]:
    """The class, and how much each pixel moves its logit. It is all one call."""
    model = gradwire.onnx.load(path)
    image = ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    best = ops.arg_max(model({"images": image})["logits"][0], 0)
    copies = image + NOISE * ops.stateless_random_normal([COPIES, 3, SIDE, SIDE], seed=[0, 0])
    scores = ops.gather_v2(model({"images": copies})["logits"], best, 1)
    label, heat = client.run([best, ops.mean(ops.abs(gradwire.grad(scores, copies)), [0, 1])], 600)
    return int(label), heat


def draw(pixels: np.ndarray, heat: np.ndarray, title: str, path: Path) -> None:
    figure = Figure((8, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    left.imshow(pixels)
    right.imshow(heat, cmap="inferno", vmax=np.percentile(heat, 99.5))
    figure.suptitle(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", type=Path)
    parser.add_argument("--address", help="the server; the default is a private one")
    parser.add_argument("--model", type=Path, default="resnet50.onnx", help="made if it is missing")
    parser.add_argument("--plot", type=Path, default="saliency.png")
    options = parser.parse_args()

    if options.photograph:
        photograph = ImageOps.exif_transpose(Image.open(options.photograph)).convert("RGB")
    else:
        from skimage.data import chelsea

        photograph = Image.fromarray(chelsea())
    pixels = np.asarray(ImageOps.fit(photograph, (SIDE, SIDE)), np.float32) / 255
    if not options.model.exists():
        export(options.model)
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        label, heat = saliency(client, options.model, pixels)
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    draw(pixels, heat, name := config["id2label"][str(label)], options.plot)
    print(f"{name}; the map is in {options.plot}")
    print(f"Model: {REPOSITORY}.")


if __name__ == "__main__":
    main()
