"""The eight ways to turn and mirror an image, by their EXIF codes."""

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.cameras import Cameras

# What each code does to (x, y) measured from the image's centre.
_MATRICES = {
    1: ((1, 0), (0, 1)),
    2: ((-1, 0), (0, 1)),
    3: ((-1, 0), (0, -1)),
    4: ((1, 0), (0, -1)),
    5: ((0, 1), (1, 0)),
    6: ((0, -1), (1, 0)),
    7: ((0, -1), (-1, 0)),
    8: ((0, 1), (-1, 0)),
}
MIRRORED = (2, 4, 5, 7)


def matrix(code: int) -> Array:
    """The 2x2 matrix of a code."""
    return np.array(_MATRICES[code])


def compose_orientations(first: int, then: int) -> int:
    """The code that does one and then the other."""
    return next(code for code in _MATRICES if (matrix(code) == matrix(then) @ matrix(first)).all())


def invert_orientation(code: int) -> int:
    """The inverse code."""
    return {6: 8, 8: 6}.get(code, code)


def orient_size(size: tuple[int, int], code: int) -> tuple[int, int]:
    """Width and height afterwards."""
    return (size[1], size[0]) if code > 4 else (size[0], size[1])


def orient_image(image: Array, code: int) -> Array:
    """The image afterwards."""
    flip_x, flip_y = matrix(code).sum(1)
    return np.ascontiguousarray((image.swapaxes(0, 1) if code > 4 else image)[::flip_y, ::flip_x])


def orient_pixels(pixels: Array, size: tuple[int, int], code: int) -> Array:
    """Where pixels of an image of this size are afterwards."""
    return (pixels - np.divide(size, 2)) @ matrix(code).T + np.divide(orient_size(size, code), 2)


def orientation_rotation(code: int) -> Array:
    """The rotation `turned_from_camera` that goes with a code. A mirror is left to `orient_camera`."""
    rotation = np.eye(3)
    rotation[:2, :2] = matrix(compose_orientations(code, 2) if code in MIRRORED else code)
    return rotation


def orient_camera(camera: Cameras, code: int) -> Cameras:
    """One camera afterwards. A mirror shows as a negative fx."""
    size = (int(camera.size[0, 0]), int(camera.size[0, 1]))

    def turned(params: Array) -> Array:
        params = params[0].copy()
        params[:2] = np.abs(matrix(code)) @ params[:2] * [-1 if code in MIRRORED else 1, 1]
        params[2:4] = orient_pixels(params[2:4], size, code)
        if not camera.fisheye[0]:  # (p2, p1) is a direction in the image
            params[[7, 6]] = orientation_rotation(code)[:2, :2] @ params[[7, 6]]
        return params[None]

    sizes = np.array([orient_size(size, code)])
    return camera.replace(size=sizes, params=turned(camera.params), prior=turned(camera.prior))
