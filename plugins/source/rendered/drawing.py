"""Ray casting, through any camera model."""

import math

import cv2
import numpy as np

from recon.core import Array, Cameras
from recon.geometry.arrays import norm, unit
from recon.geometry.jit import kernel
from recon.geometry.poses import rotate, transform
from recon.plugins.common.images.reading import pixel_grid
from recon.plugins.source.rendered.room import Quads

_TILE = 16
_FAR = 40.0


def draw(quads: Quads, camera: Cameras, cam_from_world: Array) -> tuple[Array, Array]:
    """The RGB image, from 0 to 1, and its depth along z, which is 0 where nothing is seen."""
    corner = transform(cam_from_world, quads.corner)
    near = np.flatnonzero(norm(corner) < _FAR)
    quads, corner = quads.select(near), corner[near]
    edges = rotate(cam_from_world[:, :3], quads.edges)
    lengths = norm(edges)
    axes = np.concatenate([unit(edges), unit(np.cross(edges[:, :1], edges[:, 1:]))], axis=1)
    planes = np.concatenate([axes, rotate(axes, corner)[..., None]], axis=2)
    spheres = np.column_stack([corner + edges.sum(1) / 2, norm(lengths) / 2])
    rays = camera.rays(0, pixel_grid(camera.size[0]))
    image, depth = np.full(rays.shape, 0.5, np.float32), np.zeros(rays.shape[:2], np.float32)
    looks = np.column_stack([quads.colour, quads.seed, quads.contrast, quads.period])
    _cast(rays, 1 / camera.focal[0], planes, lengths, spheres, looks, np.empty(len(near), np.int64), image, depth)
    return image, depth


def photographed(image: Array, noise: float, blur: float, exposure: float, rng: np.random.Generator) -> Array:
    """An 8-bit image as a real sensor would give it."""
    blurred = cv2.GaussianBlur(image, (0, 0), blur) if blur else image
    grain = rng.standard_normal(image.shape[:2], np.float32)[..., None] * noise
    return np.clip(blurred * (255 * math.exp(rng.uniform(-exposure, exposure))) + grain + 0.5, 0, 255).astype(np.uint8)


@kernel
def _cast(
    rays: Array,
    pixel_angle: float,
    planes: Array,
    lengths: Array,
    spheres: Array,
    looks: Array,
    listed: Array,
    image: Array,
    depth: Array,
) -> None:
    height, width = depth.shape
    for tile in range(((height - 1) // _TILE + 1) * ((width - 1) // _TILE + 1)):
        top, left = tile // ((width - 1) // _TILE + 1) * _TILE, tile % ((width - 1) // _TILE + 1) * _TILE
        count, axis = 0, rays[top, left]
        for q in range(len(spheres)):  # the quads whose bounding spheres the tile's rays may touch
            along = spheres[q, 0] * axis[0] + spheres[q, 1] * axis[1] + spheres[q, 2] * axis[2]
            square = spheres[q, 0] ** 2 + spheres[q, 1] ** 2 + spheres[q, 2] ** 2
            reach = spheres[q, 3] + 2 * _TILE * pixel_angle * math.sqrt(square)
            if along > -reach and square - along * along < reach * reach:
                listed[count] = q
                count += 1
        for row in range(top, min(top + _TILE, height)):
            for column in range(left, min(left + _TILE, width)):
                x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
                red = green = blue = 0.5
                done = 0.0
                # Front to back: at a quad's border, what lies behind fills the rest of the pixel.
                passed = 0.01
                while done < 0.99:
                    hit, distance, u, v, cover, footprint = -1, np.inf, 0.0, 0.0, 0.0, 0.0
                    for q in listed[:count]:
                        slope = planes[q, 2, 0] * x + planes[q, 2, 1] * y + planes[q, 2, 2] * z
                        t = planes[q, 2, 3] / slope
                        if passed < t < distance:
                            a = t * (planes[q, 0, 0] * x + planes[q, 0, 1] * y + planes[q, 0, 2] * z) - planes[q, 0, 3]
                            b = t * (planes[q, 1, 0] * x + planes[q, 1, 1] * y + planes[q, 1, 2] * z) - planes[q, 1, 3]
                            size = t * pixel_angle / math.sqrt(max(abs(slope), 0.02))
                            inside = min(a, b, lengths[q, 0] - a, lengths[q, 1] - b) / size + 0.5
                            if inside > 0:
                                hit, distance, u, v, cover, footprint = q, t, a, b, min(inside, 1.0), size
                    if hit < 0:
                        break
                    shade = 0.0
                    if looks[hit, 4] > 0:
                        shade = _texture(u, v, int(looks[hit, 3]), looks[hit, 5], footprint)
                    share = cover * (1 - done) if done < 0.4 else 1 - done
                    red += share * (looks[hit, 0] + shade - 0.5)
                    green += share * (looks[hit, 1] + shade - 0.5)
                    blue += share * (looks[hit, 2] + shade - 0.5)
                    if done < 0.5 <= done + share:
                        depth[row, column] = distance * z
                    done, passed = done + share, distance
                image[row, column, 0], image[row, column, 1], image[row, column, 2] = red, green, blue


@kernel
def _texture(u: float, v: float, seed: int, period: float, footprint: float) -> float:
    """Octaves of value noise, the coarse ones cut into sharp patches, less those too fine for the pixel."""
    if period > 0:
        u, v = u % period, v % period
    shade, cell = 0.0, 0.26
    for octave in range(4):
        if cell < 1.5 * footprint:
            break
        u, v = 0.8 * u + 0.6 * v + 11.3, 0.8 * v - 0.6 * u + 17.7
        i, j = math.floor(u / cell), math.floor(v / cell)
        a, b = u / cell - i, v / cell - j
        a, b = a * a * (3 - 2 * a), b * b * (3 - 2 * b)
        value = 0.0
        for corner in range(4):
            mixed = (
                (i + corner % 2) * 73856093 ^ (j + corner // 2) * 19349663 ^ (4 * seed + octave) * 83492791
            ) & 0x7FFFFFFF
            mixed = (mixed ^ mixed >> 15) * 739982445 & 0x7FFFFFFF
            mixed = (mixed ^ mixed >> 12) * 695872825 & 0x7FFFFFFF
            value += (mixed / 2**30 - 1) * (a if corner % 2 else 1 - a) * (b if corner // 2 else 1 - b)
        if octave < 2:
            value = 0.7 * min(max(value * cell / footprint, -1.0), 1.0)
        shade += 0.12 * value * min(cell / footprint / 1.5 - 1, 1.0)
        cell *= 0.42
    return shade
