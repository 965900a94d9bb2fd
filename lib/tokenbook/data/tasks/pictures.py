"""Small pictures and films of one coloured shape, with captions in English and Chinese."""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokenbook.core.errors import InputError, check_choice, check_integer

SIDE = 32
Pixels = NDArray[np.float32]  # [..., SIDE, SIDE, 3], from 0 to 1

SHAPES = {"circle": "圆形", "square": "正方形", "triangle": "三角形", "cross": "十字"}
COLOURS = {"blue": "蓝色", "orange": "橙色", "pink": "粉色", "black": "黑色"}
PLACES = {"top left": "左上", "top right": "右上", "bottom left": "左下", "bottom right": "右下"}
# Of Okabe and Ito's colours for colour-blind readers, four that are also far apart as numbers.
_INKS = {
    "blue": (0, 0.45, 0.7),
    "orange": (0.9, 0.6, 0),
    "pink": (0.8, 0.47, 0.65),
    "black": (0, 0, 0),
}


@dataclass(frozen=True)
class Scene:
    """A caption names the first three. The size and the shift, in pixels, are left to chance."""

    shape: str
    colour: str
    place: str
    radius: int = 6
    down: int = 0
    right: int = 0

    def __post_init__(self) -> None:
        for name, choices in ("shape", SHAPES), ("colour", COLOURS), ("place", PLACES):
            check_choice(name, getattr(self, name), choices)
        check_integer("radius", self.radius, 1, SIDE)

    def caption(self, language: str = "en") -> str:
        """What is in the picture, in "en" or "zh"."""
        check_choice("language", language, ("en", "zh"))
        if language == "zh":
            return f"{PLACES[self.place]}方的{COLOURS[self.colour]}{SHAPES[self.shape]}"
        return f"{self.colour} {self.shape} at the {self.place}"

    def draw(self) -> Pixels:
        """The shape on white."""
        y, x = np.mgrid[:SIDE, :SIDE] + 0.5
        y = (y - self.down - SIDE * (0.25 if "top" in self.place else 0.75)) / self.radius
        x = (x - self.right - SIDE * (0.25 if "left" in self.place else 0.75)) / self.radius
        in_box = np.maximum(abs(x), abs(y)) < 1
        inside = {
            "circle": x**2 + y**2 < 1,
            "square": in_box,
            "triangle": in_box & (2 * abs(x) < y + 1),
            "cross": in_box & (np.minimum(abs(x), abs(y)) < 0.35),
        }[self.shape]
        return np.where(inside[..., None], _INKS[self.colour], 1).astype(np.float32)

    def film(self, frames: int, down: int = 0, right: int = 0) -> Pixels:
        """The shape moving by so many pixels in each frame."""
        check_integer("frames", frames, 1)
        moved = (
            replace(self, down=self.down + t * down, right=self.right + t * right)
            for t in range(frames)
        )
        return np.stack([scene.draw() for scene in moved])


def all_scenes() -> list[Scene]:
    """Each of the 64 captions in 27 sizes and shifts. Hold some out before training."""
    shifts = (-1, 0, 1)
    options = itertools.product(SHAPES, COLOURS, PLACES, (5, 6, 7), shifts, shifts)
    return [Scene(*option) for option in options]


def recognise(picture: Pixels) -> tuple[Scene, float]:
    """The nearest scene to a picture, and the root mean square of their difference.

    It names a scene for any picture at all, so only a small difference makes the name mean much.
    """
    if np.shape(picture) != (SIDE, SIDE, 3):
        raise InputError(f"A picture has shape {(SIDE, SIDE, 3)}, not {np.shape(picture)}.")
    if not np.isfinite(picture).all():
        raise InputError("A picture must hold finite numbers only.")
    scenes, inks, norms = _gallery()
    ink = 1 - np.asarray(picture, np.float32).ravel()  # white is 0, which keeps rounding small
    best = (norms - 2 * (inks @ ink)).argmin()
    return scenes[best], float(np.sqrt(np.square(inks[best] - ink).mean()))


@functools.cache
def _gallery() -> tuple[list[Scene], np.ndarray, np.ndarray]:
    scenes = all_scenes()
    inks = 1 - np.stack([scene.draw().ravel() for scene in scenes])
    return scenes, inks, np.square(inks).sum(axis=1)
