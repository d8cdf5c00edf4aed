"""Undistort images, and resample them from one camera into another with the same pose."""

import cv2
import numpy as np

from recon.core import Array, Cameras
from recon.plugins.common.images.reading import pixel_grid

_WARP_STEP_PX = 8  # between the pixels where a warp is computed exactly; the rest are interpolated
_FAR_OUTSIDE_PX = -1e4  # the source position of a pixel whose ray the source camera cannot see
_BORDER_SAMPLES = 33  # along each side of an image, to find where its undistorted border lies
_MAX_GROWTH_RATIO = 1.25  # of an undistorted image's side to the original's
_SIZE_MULTIPLE_PX = 4  # so that trainers' quarter-size copies have exactly a quarter of the focal length


def centred_pinholes(cameras: Cameras) -> Cameras:
    """Return, for each camera, the largest centred pinhole with square pixels whose image has no blank border."""
    along = np.linspace(0, 1, _BORDER_SAMPLES)[:, None]
    left = along * [0, 1]
    right = left + np.array([1, 0])
    top = along * [1, 0]
    bottom = top + np.array([0, 1])
    borders = np.array([[left, right], [top, bottom]])  # in fractions of the image

    pinholes = []
    for row, size in enumerate(cameras.size):
        focal = np.sqrt(cameras.params[row, :2].prod())
        rays = cameras.rays(row, borders * size)
        offsets = np.abs(rays[..., :2] / rays[..., 2:])
        half_size = offsets.min((1, 2)).diagonal() * focal  # x of the left and right borders, y of the top and bottom
        new_size = np.minimum(2 * half_size, _MAX_GROWTH_RATIO * size)
        new_size = (new_size + 1e-6) // _SIZE_MULTIPLE_PX * _SIZE_MULTIPLE_PX
        new_size = np.maximum(new_size, _SIZE_MULTIPLE_PX)
        cx, cy = new_size / 2
        pinholes.append(Cameras.known(new_size, [focal, focal, cx, cy], "PINHOLE"))
    return Cameras.concatenate(pinholes)


def warp_map(source: Cameras, target: Cameras) -> Array:
    """Return the map with which `cv2.remap` resamples an image of the camera `source` into the camera `target`.

    The map is (target height, target width, 2) float32: each pixel's x and y in the source, in OpenCV's convention.
    """
    width, height = target.size[0].tolist()
    step = _WARP_STEP_PX
    cells = width // step + 3, height // step + 3  # with a border, as interpolation does not reach past the last cell
    target_pixels = (pixel_grid(cells) - 1) * step
    source_pixels = source.project(0, target.rays(0, target_pixels)) - 0.5  # OpenCV's first pixel centre is at 0
    coarse = np.nan_to_num(source_pixels, nan=_FAR_OUTSIDE_PX).astype(np.float32)
    fine = cv2.resize(coarse, None, fx=step, fy=step)
    return fine[step : step + height, step : step + width]


def resize_camera(camera: Cameras, size: tuple[int, int]) -> Cameras:
    """Return one camera's intrinsics for its image resized to `size`, a (width, height) in pixels."""
    scale_x, scale_y = np.divide(size, camera.size[0])
    scales = np.array([scale_x, scale_y, scale_x, scale_y, 1, 1, 1, 1])
    return camera.replace(size=np.array([size]), params=camera.params * scales, prior=camera.prior * scales)


def undistort_image(image: Array, camera: Cameras, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Remove one camera's distortion from a (height, width, ...) image of it, at any resolution.

    The size, focal length and principal point stay. Pixels that fall outside the original repeat its border.
    """
    has_distortion = camera.params[0, 4:].any() or camera.fisheye[0]
    if not has_distortion:
        return image
    height, width = image.shape[:2]
    camera = resize_camera(camera, (width, height))
    pinhole = Cameras.known(camera.size[0], camera.params[0, :4])
    return cv2.remap(image, warp_map(camera, pinhole), None, interpolation, None, cv2.BORDER_REPLICATE)


def calibration_matrices(params: Array) -> Array:
    """Return the (..., 3, 3) calibration matrices K of (..., 4 or more) parameters that begin with fx, fy, cx, cy."""
    matrices = np.zeros((*params.shape[:-1], 3, 3))
    matrices[..., 0, 0] = params[..., 0]
    matrices[..., 1, 1] = params[..., 1]
    matrices[..., :2, 2] = params[..., 2:4]
    matrices[..., 2, 2] = 1
    return matrices
