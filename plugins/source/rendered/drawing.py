"""Render textured rectangles by ray casting, through any camera model."""

import math

import cv2
import numpy as np

from recon.core import Array, Cameras
from recon.geometry.arrays import norm, unit
from recon.geometry.jit import kernel
from recon.geometry.poses import rotate, transform
from recon.plugins.common.images.reading import pixel_grid
from recon.plugins.source.rendered.room import Quads

MAX_DISTANCE_M = 40.0
"""Quads whose corner is farther from the camera are not drawn."""
_MIN_DISTANCE_M = 0.01  # hits that are nearer are not drawn
_TILE_PX = 16  # the side of the blocks of pixels for which quads are culled together
_BACKGROUND = 0.5  # the grey level where nothing is hit
_MIN_INCIDENCE_COSINE = 0.02  # bounds a pixel's footprint at grazing angles
_MAX_BLENDED_COVERAGE = 0.4  # once this much of a pixel is covered, the next hit fills all the rest
_FULL_COVERAGE = 0.99  # a pixel with this much covered is finished

_OCTAVES = 4  # of the value noise that makes a texture
_SHARP_OCTAVES = 2  # the coarsest ones, which are thresholded into patches with sharp outlines
_COARSEST_CELL_M = 0.26
_CELL_RATIO = 0.42  # from one octave to the next
_MIN_CELL_FOOTPRINTS = 1.5  # finer octaves would alias, and are faded out
_OCTAVE_AMPLITUDE = 0.12  # in the image's range of 0 to 1
_SHARP_OCTAVE_GAIN = 0.7

# The columns of a row of `materials`, after red, green and blue.
_SEED = 3
_TEXTURED = 4
_PERIOD = 5


def draw(quads: Quads, camera: Cameras, cam_from_world: Array) -> tuple[Array, Array]:
    """Render quads through one camera at a (3, 4) pose.

    Returns (height, width, 3) float32 RGB from 0 to 1, and (height, width) float32 depth along z in metres, which is
    0 where nothing is seen.
    """
    corners = transform(cam_from_world, quads.corner)
    near = np.flatnonzero(norm(corners) < MAX_DISTANCE_M)
    quads = quads.select(near)
    corners = corners[near]

    edges = rotate(cam_from_world[:, :3], quads.edges)
    lengths = norm(edges)
    normals = unit(np.cross(edges[:, :1], edges[:, 1:]))
    axes = np.concatenate([unit(edges), normals], axis=1)
    planes = np.concatenate([axes, rotate(axes, corners)[..., None]], axis=2)
    spheres = np.column_stack([corners + edges.sum(1) / 2, norm(lengths) / 2])
    materials = np.column_stack([quads.colour, quads.seed, quads.textured, quads.period])

    rays = camera.rays(0, pixel_grid(camera.size[0]))
    pixel_angle = 1 / camera.focal[0]
    candidates = np.empty(len(quads), np.int64)
    image = np.full(rays.shape, _BACKGROUND, np.float32)
    depth = np.zeros(rays.shape[:2], np.float32)
    _cast_rays(rays, pixel_angle, planes, lengths, spheres, materials, candidates, image, depth)
    return image, depth


def simulate_sensor(image: Array, noise: float, blur: float, exposure: float, rng: np.random.Generator) -> Array:
    """Convert a (height, width, 3) image from 0 to 1 into uint8, with blur, a random exposure and noise.

    `noise` and `blur` are standard deviations, in grey levels and pixels. The log exposure is within ±`exposure`.
    """
    blurred = cv2.GaussianBlur(image, (0, 0), blur) if blur else image
    grain = rng.standard_normal(image.shape[:2], np.float32)[..., None] * noise
    gain = 255 * math.exp(rng.uniform(-exposure, exposure))
    return np.clip(blurred * gain + grain + 0.5, 0, 255).astype(np.uint8)


@kernel
def _cast_rays(
    rays: Array,
    pixel_angle: float,
    planes: Array,
    lengths: Array,
    spheres: Array,
    materials: Array,
    candidates: Array,
    image: Array,
    depth: Array,
) -> None:
    """Fill `image` and `depth`, tile by tile.

    For each quad, in the camera's frame, `planes` (n, 3, 4) has its two edge directions and its normal, each followed
    by the corner's offset along it, and `spheres` (n, 4) a bounding sphere. `candidates` (n,) is scratch space.
    """
    height, width = depth.shape
    for top in range(0, height, _TILE_PX):
        for left in range(0, width, _TILE_PX):
            count = _cull_quads(spheres, rays[top, left], pixel_angle, candidates)
            for row in range(top, min(top + _TILE_PX, height)):
                for column in range(left, min(left + _TILE_PX, width)):
                    x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
                    red = green = blue = _BACKGROUND
                    covered = 0.0
                    distance = _MIN_DISTANCE_M
                    # Front to back: at a quad's border, what lies behind fills the rest of the pixel.
                    while covered < _FULL_COVERAGE:
                        quad, distance, u, v, coverage, footprint = _nearest_hit(
                            x, y, z, distance, pixel_angle, planes, lengths, candidates[:count]
                        )
                        if quad < 0:
                            break
                        shade = 0.0
                        if materials[quad, _TEXTURED] > 0:
                            shade = _texture(u, v, int(materials[quad, _SEED]), materials[quad, _PERIOD], footprint)
                        weight = coverage * (1 - covered) if covered < _MAX_BLENDED_COVERAGE else 1 - covered
                        red += weight * (materials[quad, 0] + shade - _BACKGROUND)
                        green += weight * (materials[quad, 1] + shade - _BACKGROUND)
                        blue += weight * (materials[quad, 2] + shade - _BACKGROUND)
                        if covered < 0.5 <= covered + weight:  # the hit that covers the pixel's centre
                            depth[row, column] = distance * z
                        covered += weight
                    image[row, column, 0], image[row, column, 1], image[row, column, 2] = red, green, blue


@kernel
def _cull_quads(spheres: Array, ray: Array, pixel_angle: float, candidates: Array) -> int:
    """List in `candidates` the quads whose bounding spheres a tile's rays may touch, and return their number."""
    count = 0
    for quad in range(len(spheres)):
        along_ray = spheres[quad, 0] * ray[0] + spheres[quad, 1] * ray[1] + spheres[quad, 2] * ray[2]
        squared_distance = spheres[quad, 0] ** 2 + spheres[quad, 1] ** 2 + spheres[quad, 2] ** 2
        reach = spheres[quad, 3] + 2 * _TILE_PX * pixel_angle * math.sqrt(squared_distance)
        if along_ray > -reach and squared_distance - along_ray * along_ray < reach * reach:
            candidates[count] = quad
            count += 1
    return count


@kernel
def _nearest_hit(
    x: float, y: float, z: float, beyond: float, pixel_angle: float, planes: Array, lengths: Array, candidates: Array
) -> tuple[int, float, float, float, float, float]:
    """Find the first quad that the unit ray (x, y, z) hits past the distance `beyond`.

    Returns the quad or -1, the distance, the position (u, v) on the quad, the fraction of the pixel that the quad
    covers, and the size of the pixel's footprint on it.
    """
    hit = (-1, np.inf, 0.0, 0.0, 0.0, 0.0)
    for q in candidates:
        cosine = planes[q, 2, 0] * x + planes[q, 2, 1] * y + planes[q, 2, 2] * z
        distance = planes[q, 2, 3] / cosine
        if beyond < distance < hit[1]:
            u = distance * (planes[q, 0, 0] * x + planes[q, 0, 1] * y + planes[q, 0, 2] * z) - planes[q, 0, 3]
            v = distance * (planes[q, 1, 0] * x + planes[q, 1, 1] * y + planes[q, 1, 2] * z) - planes[q, 1, 3]
            footprint = distance * pixel_angle / math.sqrt(max(abs(cosine), _MIN_INCIDENCE_COSINE))
            coverage = min(u, v, lengths[q, 0] - u, lengths[q, 1] - v) / footprint + 0.5
            if coverage > 0:
                hit = (q, distance, u, v, min(coverage, 1.0), footprint)
    return hit


@kernel
def _texture(u: float, v: float, seed: int, period: float, footprint: float) -> float:
    """Return the brightness offset at (u, v): octaves of value noise, without those too fine for the pixel."""
    if period > 0:
        u, v = u % period, v % period
    shade = 0.0
    cell = _COARSEST_CELL_M
    for octave in range(_OCTAVES):
        if cell < _MIN_CELL_FOOTPRINTS * footprint:
            break
        u, v = 0.8 * u + 0.6 * v + 11.3, 0.8 * v - 0.6 * u + 17.7  # rotated and shifted, so that no two lattices align
        i, j = math.floor(u / cell), math.floor(v / cell)
        a, b = u / cell - i, v / cell - j
        a, b = a * a * (3 - 2 * a), b * b * (3 - 2 * b)  # smoothstep
        value = 0.0
        for corner in range(4):
            di, dj = corner % 2, corner // 2
            # A spatial hash of the lattice point, to 31 bits.
            bits = ((i + di) * 73856093 ^ (j + dj) * 19349663 ^ (_OCTAVES * seed + octave) * 83492791) & 0x7FFFFFFF
            bits = (bits ^ bits >> 15) * 739982445 & 0x7FFFFFFF
            bits = (bits ^ bits >> 12) * 695872825 & 0x7FFFFFFF
            value += (bits / 2**30 - 1) * (a if di else 1 - a) * (b if dj else 1 - b)
        if octave < _SHARP_OCTAVES:
            value = _SHARP_OCTAVE_GAIN * min(max(value * cell / footprint, -1.0), 1.0)
        fade = min(cell / footprint / _MIN_CELL_FOOTPRINTS - 1, 1.0)
        shade += _OCTAVE_AMPLITUDE * value * fade
        cell *= _CELL_RATIO
    return shade
