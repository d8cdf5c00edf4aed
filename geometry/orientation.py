"""Apply EXIF orientations to images, pixels and cameras.

An orientation is one of the eight ways to rotate and mirror an image, named by its EXIF code from 1 to 8.
"""

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.cameras import Cameras

IDENTITY = 1
"""The code that changes nothing."""
MIRROR_X = 2
"""The code that swaps left and right."""
ROTATE_CLOCKWISE = 6
"""The code that rotates by 90 degrees clockwise."""
ROTATE_COUNTERCLOCKWISE = 8
"""The code that rotates by 90 degrees counterclockwise."""
MIRRORED = (2, 4, 5, 7)
"""The codes that mirror the image."""
_TRANSPOSED = (5, 6, 7, 8)  # the codes that swap width and height

# What each code does to (x, y), measured from the image's centre.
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


def compose_orientations(first: int, then: int) -> int:
    """Return the code that applies `first` and after it `then`."""
    product = _matrix(then) @ _matrix(first)
    return next(code for code in _MATRICES if (_matrix(code) == product).all())


def invert_orientation(code: int) -> int:
    """Return the code that undoes `code`. All but the two quarter rotations undo themselves."""
    return {ROTATE_CLOCKWISE: ROTATE_COUNTERCLOCKWISE, ROTATE_COUNTERCLOCKWISE: ROTATE_CLOCKWISE}.get(code, code)


def orient_size(size: tuple[int, int], code: int) -> tuple[int, int]:
    """Return the (width, height) that an image of `size` has once `code` is applied."""
    width, height = size
    return (height, width) if code in _TRANSPOSED else (width, height)


def orient_image(image: Array, code: int) -> Array:
    """Apply `code` to a (height, width, ...) image. The result is contiguous."""
    if code in _TRANSPOSED:
        image = image.swapaxes(0, 1)
    step_x, step_y = _matrix(code).sum(1)
    return np.ascontiguousarray(image[::step_y, ::step_x])


def orient_pixels(pixels: Array, size: tuple[int, int], code: int) -> Array:
    """Return where (..., 2) pixels of an image of `size`, its width and height, lie once `code` is applied."""
    centre = np.divide(size, 2)
    new_centre = np.divide(orient_size(size, code), 2)
    return (pixels - centre) @ _matrix(code).T + new_centre


def orientation_rotation(code: int) -> Array:
    """Return the (3, 3) rotation `oriented_from_camera` about the optical axis that goes with `code`.

    No rotation can mirror, so that part of a code is left to `orient_camera`.
    """
    if code in MIRRORED:
        code = compose_orientations(code, MIRROR_X)
    rotation = np.eye(3)
    rotation[:2, :2] = _matrix(code)
    return rotation


def orient_camera(camera: Cameras, code: int) -> Cameras:
    """Return one camera's intrinsics for its image once `code` is applied. A mirroring code makes fx negative."""
    width, height = camera.size[0]
    size = int(width), int(height)

    def orient_params(original: Array) -> Array:
        params = original[0].copy()
        params[:2] = np.abs(_matrix(code)) @ params[:2]
        if code in MIRRORED:
            params[0] = -params[0]
        params[2:4] = orient_pixels(params[2:4], size, code)
        if not camera.fisheye[0]:  # the tangential distortion (p2, p1) is a direction in the image
            params[[7, 6]] = orientation_rotation(code)[:2, :2] @ params[[7, 6]]
        return params[None]

    new_size = np.array([orient_size(size, code)])
    return camera.replace(size=new_size, params=orient_params(camera.params), prior=orient_params(camera.prior))


def _matrix(code: int) -> Array:
    return np.array(_MATRICES[code])
