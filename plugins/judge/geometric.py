"""Scoring pairs against doppelgangers by their inlier matches, and by the matches that are missing.

Positions are in fractions of the image's width and height here, and are counted in the cells of a square grid.
"""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Group, Judge
from recon.geometry.arrays import spaced_indices
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.two_view_geometry import group_matches

_GRID_SIDE = 12  # in cells
_MAX_AFFINE_MATCHES = 200  # enough to estimate where two images overlap
_HALF_SCORE_EVIDENCE = 0.5  # scores one half; a match that no other pair sees is evidence of up to 1


@dataclass(frozen=True)
class Geometric(Judge):
    """Scores a pair by its inlier matches, and needs no weights. A doppelganger matches only on the repeated structure,
    so two things count against a pair: texture in the overlap that did not match, and keypoints that also match in many
    other pairs."""

    def judge(self, group: Group, context: Context) -> Array:
        geometries = group_matches(context, group)
        match_counts = _count_matches_of_keypoints(Correspondences.from_geometries(group.pairs, geometries))
        sizes = group.views.size
        keypoint_counts = {}
        for view in np.unique(group.pairs):
            keypoints = context.features(group.views[view]).pixels
            keypoint_counts[view] = _count_by_cell(keypoints / sizes[view])

        evidence = np.zeros(len(group.pairs))
        for row, pair in enumerate(group.pairs):
            if not len(geometries[row]):
                continue
            matches = geometries[row].pixels / sizes[pair]
            first, second = pair
            forward = _unmatched_fraction(matches, keypoint_counts[first], keypoint_counts[second])
            backward = _unmatched_fraction(matches[:, ::-1], keypoint_counts[second], keypoint_counts[first])
            unmatched = (forward + backward) / 2
            distinctive_matches = (match_counts[row] ** -2.0).sum()
            evidence[row] = distinctive_matches * (1 - unmatched) ** 2
        return evidence / (evidence + _HALF_SCORE_EVIDENCE)


def _count_matches_of_keypoints(correspondences: Correspondences) -> list[Array]:
    """For each match of each pair, in how many pairs its two keypoints are matched: the larger of the two counts."""
    matches = correspondences.matches
    of_keypoint = np.bincount(matches.ravel())
    return np.split(of_keypoint[matches].max(1), correspondences.offsets[1:-1])


def _unmatched_fraction(matches: Array, first_counts: Array, second_counts: Array) -> float:
    """The fraction of the overlap's texture that lies in cells of the first image where a match is missing."""
    matched = _count_by_cell(matches[:, 0]) > 0
    centres_in_second = _transfer_cell_centres(matches)
    overlapping = (np.abs(centres_in_second - 0.5) < 0.5 - 0.5 / _GRID_SIDE).all(1)
    counts_in_both = overlapping * np.minimum(first_counts, second_counts[_cell_of(centres_in_second)])
    texture = np.where(matched, first_counts, counts_in_both) ** 0.5

    # Chance leaves cells with few keypoints unmatched too, so each counts by its Poisson probability of a match.
    matches_per_keypoint = len(matches) / (first_counts[matched].sum() + 1)
    match_probability = -np.expm1(-matches_per_keypoint * texture**2)
    missing = texture * ~matched * match_probability
    return float(missing.sum() / (texture.sum() + 1e-9))


def _transfer_cell_centres(matches: Array) -> Array:
    """Where the first image's cells lie in the second, under the affine map that best fits (m, 2, 2) matches."""
    sample = matches[spaced_indices(len(matches), _MAX_AFFINE_MATCHES)]
    homogeneous = np.column_stack([sample[:, 0], np.ones(len(sample))])
    affine = np.linalg.lstsq(homogeneous, sample[:, 1])[0]

    row, column = np.divmod(np.arange(_GRID_SIDE**2), _GRID_SIDE)
    x = (column + 0.5) / _GRID_SIDE
    y = (row + 0.5) / _GRID_SIDE
    return np.column_stack([x, y, np.ones_like(x)]) @ affine


def _count_by_cell(positions: Array) -> Array:
    return np.bincount(_cell_of(positions), minlength=_GRID_SIDE**2)


def _cell_of(positions: Array) -> Array:
    """The index of the cell nearest to each of (n, 2) positions, counted row by row."""
    column_and_row = np.clip(positions * _GRID_SIDE, 0, _GRID_SIDE - 1).astype(int)
    return column_and_row @ [1, _GRID_SIDE]
