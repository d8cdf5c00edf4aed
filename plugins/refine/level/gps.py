"""Fitting a model to its photos' GPS positions."""

from dataclasses import dataclass

import numpy as np

from recon.geometry.arrays import Array, norm
from recon.geometry.geodesy import to_east_north_up
from recon.geometry.poses import fit_similarity, nearest_rotation, scale_of, similarity_between, transform

_MIN_POSITIONS = 3  # to fit a similarity
_MIN_SPREAD_M = 2.0  # a smaller spread of the positions is within GPS's own error
_MAX_ERROR_FRACTION = 0.3  # the median error over the spread, for the positions to give a scale
_TRIALS = 100  # of the least-median fit
_TRIMMING_ROUNDS = 3  # of dropping outliers and fitting again
_MAX_ERROR_MEDIANS = 5.0  # a position with a larger error is an outlier
_MIN_OUTLIER_ERROR_M = 3.0  # a smaller error is no outlier, however low the median
_DRIFT_PER_RESIDUAL = 3.0  # the fit absorbs much of a slow drift, so that drift is larger than the residuals
_MAX_DRIFT_M = 3.0  # bounds that estimate
_MIN_STD_M = 0.001  # keeps the likelihood of exact positions finite


@dataclass(frozen=True)
class GpsFit:
    """The GPS positions that agree with a model and with each other."""

    centres: Array
    """(n, 3) their cameras' centres in the model."""
    positions: Array
    """(n, 3) metres east, north and up from `origin`."""
    has_heights: bool
    """Whether the positions' altitudes are measured. If not, all have the same one."""
    origin: Array
    """(3,) the latitude and longitude in degrees, and the altitude in metres, of the most central position."""
    outliers: Array
    """(k,) the indices, among the model's views, of the positions that disagree."""

    @property
    def scale(self) -> float:
        """The length of the model's unit in metres."""
        similarity = fit_similarity(self.centres, self.positions)
        return float(scale_of(similarity))

    def rms(self, similarity: Array) -> float:
        """Return the RMS distance in metres between the positions and the centres under a (3, 4) similarity."""
        offsets = transform(similarity, self.centres) - self.positions
        if not self.has_heights:
            offsets[:, 2] = 0
        return float(np.sqrt((offsets**2).sum(1).mean()))

    def cost(self, ups: Array) -> Array:
        """Return the (n,) negative log-likelihoods of the positions if each of (n, 3) unit vectors of the model is up.

        Drift is common to many photos and does not average out, so only a wide spread of positions tells the tilt.
        """
        count = len(self.centres)
        residual = self.rms(fit_similarity(self.centres, self.positions))
        residual *= np.sqrt(3 * count / (3 * count - 7))  # a similarity has seven unknowns
        drift = min(_DRIFT_PER_RESIDUAL * residual, _MAX_DRIFT_M)
        noise_variance = drift**2 + residual**2 / count + _MIN_STD_M**2
        covariance, centre_variance = self._moments(ups)
        unexplained_variance = self.positions.var(0).sum() - covariance**2 / centre_variance
        return unexplained_variance / (2 * noise_variance)

    def align(self, up: Array) -> Array:
        """Return the best (3, 4) similarity into east-north-up metres that takes the (3,) unit vector `up` to z."""
        east_and_north = self._cross_covariance[:2]
        horizontal = east_and_north - np.outer(east_and_north @ up, up)
        east = horizontal[0] + np.cross(horizontal[1], up)
        north = np.cross(up, east)
        rotation = nearest_rotation(np.array([east, north, up]))
        covariance, centre_variance = self._moments(up[None])
        scale = (covariance / centre_variance)[0]
        return similarity_between(rotation * scale, self.centres, self.positions)

    @property
    def _cross_covariance(self) -> Array:
        """(3, 3), with a row for east, north and up, and a column for each of the model's axes."""
        return (self.positions - self.positions.mean(0)).T @ (self.centres - self.centres.mean(0)) / len(self.centres)

    def _moments(self, ups: Array) -> tuple[Array, Array]:
        """For each up direction, the centres' covariance with the positions at the best heading, and their variance."""
        east, north, vertical = self._cross_covariance
        best_east = east - (ups @ east)[:, None] * ups + np.cross(north, ups)
        covariance = norm(best_east) + ups @ vertical
        centre_covariance = np.cov(self.centres.T, bias=True)
        total_variance = np.trace(centre_covariance)
        unmeasured = 0 if self.has_heights else ((ups @ centre_covariance) * ups).sum(1)
        return np.maximum(covariance, 0), np.maximum(total_variance - unmeasured, 1e-9 * total_variance)


def fit_gps(centres: Array, gps: Array) -> GpsFit | None:
    """Fit (n, 3) camera centres to their GPS positions robustly. Returns None if the positions give no scale.

    `gps` is (n, 3): latitude and longitude in degrees and altitude in metres, NaN where unknown.
    """
    located = np.isfinite(gps[:, 0])
    with_height = np.isfinite(gps).all(1)
    has_heights = bool(with_height.sum() >= max(located.sum() / 2, _MIN_POSITIONS))
    rows = _drop_repeated_positions(gps, np.flatnonzero(with_height if has_heights else located))
    if len(rows) < _MIN_POSITIONS or not np.ptp(centres[rows], axis=0).any():
        return None

    typical_height = np.median(gps[with_height, 2]) if with_height.any() else 0.0
    gps = gps.copy()
    gps[~(with_height & has_heights), 2] = typical_height
    origin = _find_central_position(gps, rows)
    positions = to_east_north_up(gps, origin)

    similarity = _fit_least_median(centres[rows], positions[rows])
    for _ in range(_TRIMMING_ROUNDS):
        offsets = transform(similarity, centres) - positions
        offsets[has_heights & ~with_height, 2] = 0
        errors = norm(offsets)
        median_error = np.median(errors[rows])
        outliers = errors > max(_MAX_ERROR_MEDIANS * median_error, _MIN_OUTLIER_ERROR_M)
        inliers = rows[~outliers[rows]]
        similarity = fit_similarity(centres[inliers], positions[inliers])

    spread = np.sqrt(positions[inliers].var(0).sum())
    if len(inliers) < _MIN_POSITIONS or spread < _MIN_SPREAD_M or median_error > _MAX_ERROR_FRACTION * spread:
        return None
    return GpsFit(centres[inliers], positions[inliers], has_heights, origin, np.flatnonzero(outliers))


def _drop_repeated_positions(gps: Array, rows: Array) -> Array:
    """Keep only the first of the rows at each position: a receiver that has lost its fix repeats the last one."""
    _, first = np.unique(gps[rows, :2], axis=0, return_index=True)
    return rows[np.sort(first)]


def _find_central_position(gps: Array, rows: Array) -> Array:
    """The GPS position, among those in `rows`, that is nearest to their median."""
    positions = to_east_north_up(gps, gps[rows[0]])[rows]
    distances = norm(positions - np.median(positions, axis=0))
    return gps[rows[distances.argmin()]]


def _fit_least_median(source: Array, target: Array) -> Array:
    """Among similarities through three random points, the one with the smallest median error."""
    middle = (len(source) + 1) // 2

    def median_error(similarity: Array) -> float:
        errors = norm(transform(similarity, source) - target)
        return np.partition(errors, middle)[middle]

    rng = np.random.default_rng(0)
    samples = [rng.choice(len(source), _MIN_POSITIONS, replace=False) for _ in range(_TRIALS)]
    trials = [fit_similarity(source[sample], target[sample]) for sample in samples]
    return min(trials, key=median_error)
