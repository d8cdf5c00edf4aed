"""Judging pairs by their feature matches, and by the matches that are missing."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Group, Judge
from recon.geometry.arrays import offsets_of, spaced_indices
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.two_view_geometry import group_matches

_CELLS = 12
_EVEN_ODDS = 0.5  # the evidence that scores one half


@dataclass(frozen=True)
class Geometric(Judge):
    """By the matches that fit one epipolar geometry. A look-alike explains only the repeated object, so two things
    count against a pair: texture in the overlap that did not match, and keypoints that match in many other pairs."""

    def judge(self, group: Group, context: Context) -> Array:
        found, sizes, evidence = group_matches(context, group), group.views.size, np.zeros(len(group.pairs))
        matches = Correspondences.of(group.pairs, found).matches
        partners = np.split(np.bincount(matches.ravel())[matches].max(1), offsets_of(list(map(len, found)))[1:-1])
        texture = {v: _histogram(context.features(group.views[v]).pixels / sizes[v]) for v in np.unique(group.pairs)}
        for row, pair in enumerate(group.pairs):
            if len(found[row]):
                shares = found[row].pixels / sizes[pair]
                missing = np.mean(
                    [_missing(shares[:, ::way], *(texture[view] for view in pair[::way])) for way in (1, -1)]
                )
                evidence[row] = (partners[row] ** -2.0).sum() * (1 - missing) ** 2
        return evidence / (evidence + _EVEN_ODDS)


def _cells(shares: Array) -> Array:
    return np.clip(shares * _CELLS, 0, _CELLS - 1).astype(int) @ [1, _CELLS]


def _histogram(shares: Array) -> Array:
    return np.bincount(_cells(shares), minlength=_CELLS**2)


def _missing(shares: Array, own: Array, other: Array) -> float:
    """The share of the overlap's keypoints that lie in cells with no match, beyond what chance would leave empty.

    `own` and `other` count each image's keypoints by cell. An affine map of the matches stands for the overlap.
    """
    sample, cells = shares[spaced_indices(len(shares), 200)], np.arange(_CELLS**2)
    affine = np.linalg.lstsq(np.column_stack([sample[:, 0], np.ones(len(sample))]), sample[:, 1])[0]
    landing = (
        np.column_stack([(cells % _CELLS + 0.5) / _CELLS, (cells // _CELLS + 0.5) / _CELLS, 0 * cells + 1]) @ affine
    )
    matched = _histogram(shares[:, 0]) > 0
    inside = (np.abs(landing - 0.5) < 0.5 - 0.5 / _CELLS).all(1)
    keypoints = np.where(matched, own, inside * np.minimum(own, other[_cells(landing)])) ** 0.5
    rate = len(shares) / (own[matched].sum() + 1)
    return float((keypoints * ~matched * -np.expm1(-rate * keypoints**2)).sum() / (keypoints.sum() + 1e-9))
