"""Crops of the colour photographs in six Debian packages.

They are the wallpapers of Lomiri, MATE and KDE Plasma, Tux Paint's templates, Palapeli's puzzles
and OpenCV's samples. Each package's copyright file names its photographers and their licences.
"""

import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

# Below usr/share. Drawings, grey pictures and second views of a scene are left out.
_PATTERNS = {
    "lomiri-wallpapers-16.04": [
        f"backgrounds/{x}*.jpg"
        for x in ["Bridge", "Dragonfly", "Picture", "Wine", "aitzgorri", "fr", "life", "picos", "s"]
    ],
    "mate-backgrounds": ["backgrounds/mate/nature/*.jpg"],
    "plasma-workspace-wallpapers": [
        f"wallpapers/{x}*/contents/images/2560x1600.jpg"
        for x in ["By", "Colorful", "Darkest", "Evening", "Fallen", "Kite", "One", "Path", "summer"]
    ],
    "tuxpaint-data": ["tuxpaint/templates/*.jpg"],
    "palapeli-data": ["palapeli/collection/*.jpg"],
    "opencv-doc": [
        f"doc/opencv-doc/examples/{x}.jpg"
        for x in [
            "alphamat/input_images/plant",
            "hfs/data/00?",
            "text/scenetext0?",
            *("data/aero1", "data/aloeL", "data/apple", "data/baboon", "data/board", "data/bu*"),
            *("data/ela_original", "data/fruits", "data/home", "data/left", "data/leuvenA"),
            *("data/messi5", "data/orange", "data/squirrel_cls", "data/stuff"),
        ]
    ],
}
# Of ImageNet's colours, by which both models' own training was normalised.
_MEAN, _DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def photographs(folder: Path) -> list[Path]:
    """Unpacks the packages in `folder`, which installs nothing and needs no root."""
    found = []
    for package, patterns in _PATTERNS.items():
        if not (folder / package).is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
            (archive,) = folder.glob(f"{package}_*.deb")
            subprocess.run(["dpkg", "--extract", archive, folder / package], check=True)
            archive.unlink()
        found += sorted(
            {x for one in patterns for x in (folder / package).glob(f"usr/share/{one}")}
        )
    return found


def crops(files: list[Path], side: int, *counts: int) -> list[dict[str, np.ndarray]]:
    """A model's input for each count of rows. No photograph gives crops to two of them."""
    random = np.random.default_rng(0)
    ends = np.cumsum(counts)[:-1] * len(files) // sum(counts)
    parts = np.split(random.permutation(np.array(files)), ends)
    return [
        {"pixel_values": _cut(part, side, count, random)}
        for part, count in zip(parts, counts, strict=True)
    ]


def _cut(files: np.ndarray, side: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Squares at random places, from a third of a picture's shorter side to all of it."""
    pixels = np.empty((count, side, side, 3), np.float32)
    for first, file in enumerate(files):
        with Image.open(file) as opened:
            opened.draft("RGB", (4 * side, 4 * side))
            image = opened.convert("RGB")
        for row in range(first, count, len(files)):
            length = min(image.size) * random.uniform(1 / 3, 1)
            left, top = (random.uniform(0, x - length) for x in image.size)
            pixels[row] = image.resize((side, side), box=(left, top, left + length, top + length))
    normalised = (random.permutation(pixels) / 255 - _MEAN) / _DEVIATION
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2))
