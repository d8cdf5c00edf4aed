"""Resampling images from one camera into another."""

import cv2
import numpy as np

from recon.core import Array, Cameras
from recon.plugins.common.images.reading import pixel_grid

_STEP = 8  # pixels between the places where a warp is computed exactly
_MAX_GROWTH = 1.25


def centred_pinholes(cameras: Cameras) -> Cameras:
    """For each camera, the largest view without blank borders through a centred pinhole with square pixels."""
    along = np.linspace(0, 1, 33)[:, None]
    sides = np.array([[along * [0, 1], along * [0, 1] + [1, 0]], [along * [1, 0], along * [1, 0] + [0, 1]]])
    pinholes = []
    for row, size in enumerate(cameras.size):
        rays, focal = cameras.rays(row, sides * size), np.sqrt(cameras.params[row, :2].prod())
        reach = np.abs(rays[..., :2] / rays[..., 2:]).min((1, 2)).diagonal() * focal
        # A multiple of four, so that trainers' quarter-size copies have exactly a quarter of the focal length.
        size = np.maximum((np.minimum(2 * reach, _MAX_GROWTH * size) + 1e-6) // 4 * 4, 4)
        pinholes.append(Cameras.known(size, [focal, focal, *(size / 2)], "PINHOLE"))
    return Cameras.concatenate(pinholes)


def warp_map(source: Cameras, target: Cameras) -> Array:
    """What `cv2.remap` needs to turn an image of one camera into that of another with the same pose."""
    width, height = target.size[0].tolist()
    cells = width // _STEP + 3, height // _STEP + 3  # with a border, as interpolation does not reach past the last
    coarse = source.project(0, target.rays(0, (pixel_grid(cells) - 1) * _STEP)) - 0.5
    fine = cv2.resize(np.nan_to_num(coarse, nan=-1e4).astype(np.float32), None, fx=_STEP, fy=_STEP)
    return fine[_STEP : _STEP + height, _STEP : _STEP + width]


def resize_camera(camera: Cameras, size: tuple[int, int]) -> Cameras:
    """One camera for its image at another size."""
    zoom = np.concatenate([np.tile(np.divide(size, camera.size[0]), 2), np.ones(4)])
    return camera.replace(size=np.array([size]), params=camera.params * zoom, prior=camera.prior * zoom)


def undistort_image(image: Array, camera: Cameras, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """An image of any size as its camera would have taken it without distortion, at the same focal length."""
    if not (camera.params[0, 4:].any() or camera.fisheye[0]):
        return image
    camera = resize_camera(camera, (image.shape[1], image.shape[0]))
    source = warp_map(camera, Cameras.known(camera.size[0], camera.params[0, :4]))
    return cv2.remap(image, source, None, interpolation, None, cv2.BORDER_REPLICATE)


def calibration_matrices(params: Array) -> Array:
    """The 3x3 calibration matrices of rows that begin with fx, fy, cx and cy."""
    found = np.tile(np.eye(3), (*params.shape[:-1], 1, 1))
    found[..., [0, 1, 0, 1], [0, 1, 2, 2]] = params[..., :4]
    return found
