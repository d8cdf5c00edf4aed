"""Rotations, rigid poses and similarities, on any leading axes.

A pose `b_from_a` is a 3x4 matrix [R | t] that takes a point in frame a to `R @ point + t` in frame b.
A similarity has the same shape, with R multiplied by its scale.
"""

import numpy as np

from recon.geometry.arrays import Array, norm, unit


def skew(vectors: Array) -> Array:
    """The matrices that take the cross product with `vectors`."""
    matrices = np.zeros((*vectors.shape, 3))
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrices[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrices


def transposed(matrices: Array) -> Array:
    """Each matrix transposed."""
    return matrices.swapaxes(-1, -2)


def rotate(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return vectors @ matrices.T if matrices.ndim == 2 else np.einsum("...ij,...j->...i", matrices, vectors)


def exp_rotation(vectors: Array) -> Array:
    """Rotation matrices from axis-times-angle vectors."""
    turns = norm(vectors)[..., None, None] / np.pi
    cross = skew(vectors)
    return np.eye(3) + np.sinc(turns) * cross + 0.5 * np.sinc(turns / 2) ** 2 * (cross @ cross)


def to_quaternion(rotations: Array) -> Array:
    """Unit quaternions (w, x, y, z) with w >= 0."""
    trace = np.trace(rotations, axis1=-2, axis2=-1)
    outer = np.empty((*rotations.shape[:-2], 4, 4))  # four times the quaternion's outer product
    outer[..., 0, 0] = 1 + trace
    outer[..., 0, 1:] = outer[..., 1:, 0] = (rotations - transposed(rotations))[..., [2, 0, 1], [1, 2, 0]]
    outer[..., 1:, 1:] = rotations + transposed(rotations) + (1 - trace)[..., None, None] * np.eye(3)
    largest = np.diagonal(outer, axis1=-2, axis2=-1).argmax(-1)
    quaternions = unit(np.take_along_axis(outer, largest[..., None, None], axis=-2)[..., 0, :])
    return np.where(quaternions[..., :1] < 0, -quaternions, quaternions)


def log_rotation(rotations: Array) -> Array:
    """Axis-times-angle vectors from rotation matrices."""
    quaternions = to_quaternion(rotations)
    axes = quaternions[..., 1:]
    return unit(axes) * 2 * np.arctan2(norm(axes), quaternions[..., 0])[..., None]


def rotation_angle(first: Array, second: Array) -> Array:
    """The angle between rotations, in degrees."""
    chord = np.linalg.norm(first - second, axis=(-2, -1))
    return np.degrees(2 * np.arcsin(np.minimum(chord / np.sqrt(8), 1)))


def vector_angle(first: Array, second: Array) -> Array:
    """The angle between vectors, in degrees."""
    return np.degrees(np.arctan2(norm(np.cross(first, second)), (first * second).sum(-1)))


def nearest_rotation(matrix: Array) -> Array:
    """The rotation closest to a 3x3 matrix."""
    left, _, right = np.linalg.svd(matrix)
    return (left * [1, 1, np.sign(np.linalg.det(left @ right))]) @ right


def pose(rotations: Array, translations: Array) -> Array:
    """[R | t]."""
    return np.concatenate([rotations, translations[..., None]], axis=-1)


def pose_at(rotations: Array, centres: Array) -> Array:
    """`cam_from_world` of cameras with these rotations and centres."""
    return pose(rotations, -rotate(rotations, centres))


def centres_of(cam_from_world: Array) -> Array:
    """Where cameras stand in the world."""
    return -rotate(transposed(cam_from_world[..., :3]), cam_from_world[..., 3])


def invert(b_from_a: Array) -> Array:
    """`a_from_b` of a rigid pose."""
    return pose(transposed(b_from_a[..., :3]), centres_of(b_from_a))


def transform(b_from_a: Array, points: Array) -> Array:
    """Points of frame a in frame b."""
    return rotate(b_from_a[..., :3], points) + b_from_a[..., 3]


def compose(c_from_b: Array, b_from_a: Array) -> Array:
    """`c_from_a`."""
    return pose(c_from_b[..., :3] @ b_from_a[..., :3], transform(c_from_b, b_from_a[..., 3]))


def fill_poses(cam_from_world: Array) -> Array:
    """A sequence of poses in which those that are NaN lie evenly between their neighbours."""
    known = np.flatnonzero(np.isfinite(cam_from_world[:, 0, 0]))
    place = np.interp(np.arange(len(cam_from_world)), known, np.arange(len(known)))
    before, after, share = known[place.astype(int)], known[np.ceil(place).astype(int)], (place % 1)[:, None]
    rotations, centres = cam_from_world[:, :, :3], centres_of(cam_from_world)
    turn = exp_rotation(share * log_rotation(rotations[after] @ transposed(rotations[before])))
    return pose_at(turn @ rotations[before], (1 - share) * centres[before] + share * centres[after])


def scale_of(similarity: Array) -> Array:
    """How much a similarity enlarges."""
    return norm(similarity[..., 0])


def move_cameras(new_from_old: Array, cam_from_old: Array) -> Array:
    """The rigid `cam_from_new` of cameras whose world is moved by a similarity."""
    rotation = new_from_old[..., :3] / scale_of(new_from_old)[..., None, None]
    return pose_at(cam_from_old[..., :3] @ transposed(rotation), transform(new_from_old, centres_of(cam_from_old)))


def fit_similarity(source: Array, target: Array, rotation: Array | None = None) -> Array:
    """The least-squares `target_from_source` of two point sets, with a given rotation or the best one."""
    source_mean, target_mean = source.mean(0), target.mean(0)
    source, target = source - source_mean, target - target_mean
    if rotation is None:
        rotation = nearest_rotation(target.T @ source)
    linear = rotation * (target * (source @ rotation.T)).sum() / max((source**2).sum(), 1e-300)
    return pose(linear, target_mean - linear @ source_mean)


def mean_rotation(cam_from_source: Array, cam_from_target: Array) -> Array:
    """The rotation `target_from_source` from the same cameras posed in two frames."""
    return nearest_rotation((transposed(cam_from_target[..., :3]) @ cam_from_source[..., :3]).sum(0))


def align_cameras(cam_from_source: Array, cam_from_target: Array) -> Array:
    """`target_from_source` from the same cameras posed in two frames.

    The rotation comes from the cameras' orientations, so cameras on one line are no special case.
    """
    rotation = mean_rotation(cam_from_source, cam_from_target)
    return fit_similarity(centres_of(cam_from_source), centres_of(cam_from_target), rotation)
