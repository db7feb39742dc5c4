"""Draws where in a photograph a pretrained image model finds each of its likeliest classes.

The method is Grad-CAM (Selvaraju and others), which needs the gradient for a tensor inside the
model. The model is saliency.py's: ResNet-50, as Microsoft publishes it (Apache-2.0). The default
photograph is Rachel Michetti's of a cup of coffee (CC0).

    pip install ".[onnx]" matplotlib pillow scikit-image torch transformers onnxscript
    python examples/grad_cam.py [PHOTOGRAPH] [--classes NAME...] [--address HOST:PORT]
"""

import argparse
import difflib
import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from saliency import DEVIATION, MEAN, REPOSITORY, SIDE, export

import gradwire
import gradwire.onnx
from gradwire import ops

LIKELIEST = 3


def last_feature_map(path: Path) -> str:
    """The name of the tensor that the model averages over all its pixels."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    return [x for x in nodes if x.op_type in ("GlobalAveragePool", "ReduceMean")][-1].input[0]


def grad_cam(
    client: gradwire.Client, path: Path, pixels: np.ndarray, classes: list[int]
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each class, by default the likeliest: its number, its logit and its map."""
    model, layer = gradwire.onnx.load(path), last_feature_map(path)
    image = ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    tensors = model({"images": image}, outputs=["logits", layer])
    logits, features = tensors["logits"][0], tensors[layer]
    chosen = gradwire.constant(classes) if classes else ops.top_kv2(logits, LIKELIEST).indices
    found = []
    for number in chosen:
        score = ops.gather_v2(logits, number, 0)
        slopes = gradwire.grad(score, features)
        importances = ops.mean(slopes, [2, 3], keep_dims=True)
        heat = ops.relu(ops.sum(importances * features, [0, 1]))
        found.append((number, score, heat))
    return client.run(found, 600)


def draw(pixels: np.ndarray, maps: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure((2.2 * (1 + len(maps)), 2.6), dpi=90, layout="constrained")
    first, *rest = figure.subplots(1, 1 + len(maps), subplot_kw={"xticks": [], "yticks": []})
    square = {"extent": (0, 1, 0, 1)}
    first.imshow(pixels, **square)
    for axes, (title, heat) in zip(rest, maps.items(), strict=True):
        axes.imshow(pixels.mean(2), cmap="gray", **square)
        axes.imshow(heat, cmap="inferno", vmin=0, alpha=0.6, interpolation="bicubic", **square)
        axes.set_title(title, fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", type=Path)
    parser.add_argument("--classes", nargs="+", default=[], metavar="NAME", help="of ImageNet's")
    parser.add_argument("--address", help="the server; the default is a private one")
    parser.add_argument("--model", type=Path, default="resnet50.onnx", help="made if it is missing")
    parser.add_argument("--plot", type=Path, default="grad-cam.png")
    options = parser.parse_args()

    labels = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())["id2label"]
    names = [labels[str(number)].partition(",")[0] for number in range(len(labels))]
    if unknown := [name for name in options.classes if name not in names]:
        near = difflib.get_close_matches(unknown[0], names, cutoff=0)
        parser.error(f"the model has no class {unknown[0]!r}; the nearest are {near}")
    if options.photograph:
        photograph = ImageOps.exif_transpose(Image.open(options.photograph)).convert("RGB")
    else:
        from skimage.data import coffee

        photograph = Image.fromarray(coffee())
    pixels = np.asarray(ImageOps.fit(photograph, (SIDE, SIDE)), np.float32) / 255
    if not options.model.exists():
        export(options.model)
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        found = grad_cam(client, options.model, pixels, [*map(names.index, options.classes)])
    maps = {f"{names[number]} (logit {score:.1f})": heat for number, score, heat in found}
    draw(pixels, maps, options.plot)
    print(f"{', '.join(maps)}; the maps are in {options.plot}")
    print(f"Model: {REPOSITORY}.")


if __name__ == "__main__":
    main()
