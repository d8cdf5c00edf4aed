"""Fitting a model to its photos' GPS positions."""

from dataclasses import dataclass

import numpy as np

from recon.geometry.arrays import Array, norm
from recon.geometry.geodesy import to_east_north_up
from recon.geometry.poses import fit_similarity, nearest_rotation, pose, scale_of, transform

_MIN_SPREAD_M = 2.0  # less than this is within GPS's own error
_MAX_MISFIT = 0.3  # of the spread
_TRIALS = 100
_OUTLIER_MEDIANS, _MIN_OUTLIER_M = 5.0, 3.0  # an outlier's error exceeds both
_DRIFT_RESIDUALS = 3.0  # the fit absorbs much of a slow drift, so that drift is larger than the residuals
_MAX_DRIFT_M = 3.0
_MIN_STD_M = 0.001


@dataclass(frozen=True)
class GpsFit:
    """The positions that agree with a model and with each other."""

    centres: Array
    """(n, 3) their cameras' centres in the model."""
    positions: Array
    """(n, 3) metres east, north and up from `origin`."""
    has_heights: bool
    origin: Array
    """The latitude, longitude and altitude of the most central one."""
    outliers: Array
    """The indices, among the model's views, of the positions that disagree."""

    @property
    def scale(self) -> float:
        """Metres in the model's unit."""
        return float(scale_of(fit_similarity(self.centres, self.positions)))

    def rms(self, similarity: Array) -> float:
        """The root mean square distance, in metres, of the moved cameras from their positions."""
        errors = (transform(similarity, self.centres) - self.positions) * [1, 1, self.has_heights]
        return float(np.sqrt((errors**2).sum(1).mean()))

    def cost(self, ups: Array) -> Array:
        """(n,) the negative log-likelihood of the positions if each of (n, 3) unit vectors of the model is up.

        Drift is common to many photos and does not average out, so only a wide spread of positions tells the tilt.
        """
        count, residual = len(self.centres), self.rms(fit_similarity(self.centres, self.positions))
        residual *= np.sqrt(3 * count / (3 * count - 7))  # a similarity has seven unknowns
        variance = min(_DRIFT_RESIDUALS * residual, _MAX_DRIFT_M) ** 2 + residual**2 / count + _MIN_STD_M**2
        correlation, model_variance = self._moments(ups)
        return (self.positions.var(0).sum() - correlation**2 / model_variance) / (2 * variance)

    def align(self, up: Array) -> Array:
        """The similarity into east-north-up metres that takes `up` to z."""
        level = self._covariance[:2] - np.outer(self._covariance[:2] @ up, up)
        east = level[0] + np.cross(level[1], up)
        rotation = nearest_rotation(np.array([east, np.cross(up, east), up]))
        linear = rotation * np.divide(*self._moments(up[None]))[0]
        return pose(linear, self.positions.mean(0) - linear @ self.centres.mean(0))

    @property
    def _covariance(self) -> Array:
        return (self.positions - self.positions.mean(0)).T @ (self.centres - self.centres.mean(0)) / len(self.centres)

    def _moments(self, ups: Array) -> tuple[Array, Array]:
        """For each up direction, the centres' covariance with the positions at the best heading, and their variance."""
        east, north, vertical = self._covariance
        correlation = norm(east - (ups @ east)[:, None] * ups + np.cross(north, ups)) + ups @ vertical
        own = np.cov(self.centres.T, bias=True)
        unmeasured = 0 if self.has_heights else ((ups @ own) * ups).sum(1)
        return np.maximum(correlation, 0), np.maximum(np.trace(own) - unmeasured, 1e-9 * np.trace(own))


def fit_gps(centres: Array, gps: Array) -> GpsFit | None:
    """The fit of (n, 3) camera centres to their GPS positions, NaN where unknown, if the positions give a scale."""
    located, with_height = np.isfinite(gps[:, 0]), np.isfinite(gps).all(1)
    has_heights = bool(with_height.sum() >= max(located.sum() / 2, 3))
    # A receiver that has lost its fix repeats the last one, so only the first photo at each position counts.
    rows = np.flatnonzero(with_height if has_heights else located)
    rows = rows[np.sort(np.unique(gps[rows, :2], axis=0, return_index=True)[1])]
    if len(rows) < 3 or not np.ptp(centres[rows], axis=0).any():
        return None
    typical_height = np.median(gps[with_height, 2]) if with_height.any() else 0.0
    gps = gps.copy()
    gps[~(with_height & has_heights), 2] = typical_height
    positions = to_east_north_up(gps, gps[rows[0]])
    origin = gps[rows[norm(positions[rows] - np.median(positions[rows], axis=0)).argmin()]]
    positions = to_east_north_up(gps, origin)

    similarity = _fit_least_median(centres[rows], positions[rows])
    for _ in range(3):
        offsets = transform(similarity, centres) - positions
        offsets[has_heights & ~with_height, 2] = 0
        errors = norm(offsets)
        misfit = np.median(errors[rows])
        outlying = errors > max(_OUTLIER_MEDIANS * misfit, _MIN_OUTLIER_M)
        kept = rows[~outlying[rows]]
        similarity = fit_similarity(centres[kept], positions[kept])
    extent = np.sqrt(positions[kept].var(0).sum())
    if len(kept) < 3 or extent < _MIN_SPREAD_M or misfit > _MAX_MISFIT * extent:
        return None
    return GpsFit(centres[kept], positions[kept], has_heights, origin, np.flatnonzero(outlying))


def _fit_least_median(source: Array, target: Array) -> Array:
    """The similarity, through three of the points, that best fits the better half of them."""
    rng, rank = np.random.default_rng(0), (len(source) + 1) // 2
    triples = [rng.choice(len(source), 3, replace=False) for _ in range(_TRIALS)]
    trials = [fit_similarity(source[triple], target[triple]) for triple in triples]
    return min(trials, key=lambda trial: np.partition(norm(transform(trial, source) - target), rank)[rank])
