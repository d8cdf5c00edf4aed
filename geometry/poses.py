"""Rotations, rigid poses and similarities.

A pose `b_from_a` is a 3x4 matrix [R | t] that takes a point in frame a to `R @ point + t` in frame b.
A similarity has the same shape, with R multiplied by its scale. Translations, centres and points are in the unit of
length of their frame. In a shape, `...` stands for any leading axes, which broadcast unless a function says otherwise.
"""

import numpy as np

from recon.geometry.arrays import Array, norm, unit


def skew(vectors: Array) -> Array:
    """Return the (..., 3, 3) cross-product matrices of (..., 3) vectors: `skew(a) @ b` is `cross(a, b)`."""
    matrices = np.zeros((*vectors.shape, 3))
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrices[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrices


def transposed(matrices: Array) -> Array:
    """Return the (..., n, m) transposes of (..., m, n) matrices, without copying."""
    return matrices.swapaxes(-1, -2)


def rotate(matrices: Array, vectors: Array) -> Array:
    """Multiply (..., m, n) matrices, usually rotations, by (..., n) vectors. Returns (..., m) vectors."""
    if matrices.ndim == 2:
        return vectors @ matrices.T
    if matrices.shape[-3] == 1 and vectors.ndim > 1:  # many vectors to each matrix, as one product
        return vectors @ transposed(matrices[..., 0, :, :])
    return np.einsum("...ij,...j->...i", matrices, vectors)


def exp_rotation(vectors: Array) -> Array:
    """Convert (..., 3) rotation vectors, the axis times the angle in radians, to (..., 3, 3) rotation matrices."""
    turns = norm(vectors)[..., None, None] / np.pi
    cross = skew(vectors)
    return np.eye(3) + np.sinc(turns) * cross + 0.5 * np.sinc(turns / 2) ** 2 * (cross @ cross)


def to_quaternion(rotations: Array) -> Array:
    """Convert (..., 3, 3) rotation matrices to (..., 4) unit quaternions (w, x, y, z) with w >= 0. NaN gives NaN."""
    # SciPy's `Rotation.from_matrix` is slower, and raises on the NaN pose of an unregistered view.
    trace = np.trace(rotations, axis1=-2, axis2=-1)
    outer = np.empty((*rotations.shape[:-2], 4, 4))  # four times the quaternion's outer product
    outer[..., 0, 0] = 1 + trace
    outer[..., 0, 1:] = outer[..., 1:, 0] = (rotations - transposed(rotations))[..., [2, 0, 1], [1, 2, 0]]
    outer[..., 1:, 1:] = rotations + transposed(rotations) + (1 - trace)[..., None, None] * np.eye(3)
    # Every row is a multiple of the quaternion, and the largest is the most accurate.
    largest = np.diagonal(outer, axis1=-2, axis2=-1).argmax(-1)
    row = np.take_along_axis(outer, largest[..., None, None], axis=-2)[..., 0, :]
    quaternions = unit(row)
    return np.where(quaternions[..., :1] < 0, -quaternions, quaternions)


def log_rotation(rotations: Array) -> Array:
    """Convert (..., 3, 3) rotation matrices to (..., 3) rotation vectors, the axis times 0 to pi radians."""
    quaternions = to_quaternion(rotations)
    axes = quaternions[..., 1:]
    half_angles = np.arctan2(norm(axes), quaternions[..., 0])
    return unit(axes) * 2 * half_angles[..., None]


def rotation_angle(first: Array, second: Array) -> Array:
    """Return the (...,) angles in degrees between two sets of (..., 3, 3) rotation matrices."""
    chord = np.linalg.norm(first - second, axis=(-2, -1))
    half_angle_sine = np.minimum(chord / np.sqrt(8), 1)
    return np.degrees(2 * np.arcsin(half_angle_sine))


def vector_angle(first: Array, second: Array) -> Array:
    """Return the (...,) angles in degrees between two sets of (..., 3) vectors of any length."""
    sine = norm(np.cross(first, second))
    cosine = (first * second).sum(-1)
    return np.degrees(np.arctan2(sine, cosine))


def nearest_rotation(matrix: Array) -> Array:
    """Return the (3, 3) rotation that is closest to one (3, 3) matrix in the Frobenius norm."""
    left, _, right = np.linalg.svd(matrix)
    handedness = np.sign(np.linalg.det(left @ right))
    return (left * [1, 1, handedness]) @ right


def pose(rotations: Array, translations: Array) -> Array:
    """Join (..., 3, 3) rotations and (..., 3) translations, with equal leading axes, into (..., 3, 4) poses [R | t]."""
    return np.concatenate([rotations, translations[..., None]], axis=-1)


def pose_at(rotations: Array, centres: Array) -> Array:
    """Return the (..., 3, 4) `cam_from_world` of cameras that stand at (..., 3) centres in the world.

    `rotations` is (..., 3, 3), from the world to each camera, with the same leading axes.
    """
    return pose(rotations, -rotate(rotations, centres))


def centres_of(cam_from_world: Array) -> Array:
    """Return the (..., 3) camera centres, in the world, of (..., 3, 4) rigid poses."""
    world_from_cam = transposed(cam_from_world[..., :3])
    return -rotate(world_from_cam, cam_from_world[..., 3])


def invert(b_from_a: Array) -> Array:
    """Invert (..., 3, 4) rigid poses, which gives the (..., 3, 4) `a_from_b`. It does not invert a similarity."""
    return pose(transposed(b_from_a[..., :3]), centres_of(b_from_a))


def transform(b_from_a: Array, points: Array) -> Array:
    """Apply (..., 3, 4) poses or similarities to (..., 3) points of frame a. Returns (..., 3) points of frame b."""
    return rotate(b_from_a[..., :3], points) + b_from_a[..., 3]


def compose(c_from_b: Array, b_from_a: Array) -> Array:
    """Chain two sets of (..., 3, 4) poses or similarities into the (..., 3, 4) `c_from_a`."""
    return pose(c_from_b[..., :3] @ b_from_a[..., :3], transform(c_from_b, b_from_a[..., 3]))


def fill_poses(cam_from_world: Array) -> Array:
    """Interpolate the NaN poses in an (n, 3, 4) sequence that has at least one finite pose. Returns (n, 3, 4).

    Centres are interpolated linearly and rotations spherically. A gap at either end repeats the nearest pose.
    """
    known = np.flatnonzero(np.isfinite(cam_from_world[:, 0, 0]))
    position = np.interp(np.arange(len(cam_from_world)), known, np.arange(len(known)))
    before = known[position.astype(int)]
    after = known[np.ceil(position).astype(int)]
    fraction = (position % 1)[:, None]

    rotations = cam_from_world[:, :, :3]
    across_gap = log_rotation(rotations[after] @ transposed(rotations[before]))
    filled_rotations = exp_rotation(fraction * across_gap) @ rotations[before]
    centres = centres_of(cam_from_world)
    filled_centres = (1 - fraction) * centres[before] + fraction * centres[after]
    return pose_at(filled_rotations, filled_centres)


def scale_of(similarity: Array) -> Array:
    """Return the (...,) factors by which (..., 3, 4) similarities multiply lengths."""
    return norm(similarity[..., 0])


def move_cameras(new_from_old: Array, cam_from_old: Array) -> Array:
    """Move (..., 3, 4) camera poses into a new world frame. Returns the (..., 3, 4) rigid `cam_from_new`.

    `new_from_old` is the (..., 3, 4) similarity that moves the world's points.
    """
    rotation = new_from_old[..., :3] / scale_of(new_from_old)[..., None, None]
    centres = transform(new_from_old, centres_of(cam_from_old))
    return pose_at(cam_from_old[..., :3] @ transposed(rotation), centres)


def similarity_between(linear: Array, source_points: Array, target_points: Array) -> Array:
    """Return the (3, 4) `target_from_source` that has a given linear part and takes one centroid to the other.

    `linear` is (3, 3): a rotation times a scale. `source_points` is (n, 3) and `target_points` is (m, 3).
    """
    return pose(linear, target_points.mean(0) - linear @ source_points.mean(0))


def fit_similarity(source: Array, target: Array, rotation: Array | None = None) -> Array:
    """Fit the (3, 4) similarity `target_from_source` to two corresponding sets of (n, 3) points, by least squares.

    If a (3, 3) `rotation` is given, only the scale and the translation are fitted.
    """
    centred_source = source - source.mean(0)
    centred_target = target - target.mean(0)
    if rotation is None:
        rotation = nearest_rotation(centred_target.T @ centred_source)
    correlation = (centred_target * (centred_source @ rotation.T)).sum()
    source_squares = max((centred_source**2).sum(), 1e-300)
    return similarity_between(rotation * correlation / source_squares, source, target)


def mean_rotation(cam_from_source: Array, cam_from_target: Array) -> Array:
    """Return the (3, 3) rotation `target_from_source`, given the (n, 3, 4) poses of the same cameras in two frames."""
    by_camera = transposed(cam_from_target[..., :3]) @ cam_from_source[..., :3]
    return nearest_rotation(by_camera.sum(0))


def align_cameras(cam_from_source: Array, cam_from_target: Array) -> Array:
    """Fit the (3, 4) similarity `target_from_source` to the (n, 3, 4) poses of the same cameras in two frames.

    The rotation comes from the cameras' orientations, so cameras on one line are no special case.
    """
    rotation = mean_rotation(cam_from_source, cam_from_target)
    return fit_similarity(centres_of(cam_from_source), centres_of(cam_from_target), rotation)
