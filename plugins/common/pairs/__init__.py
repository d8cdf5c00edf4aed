"""Pairs of views: two-view geometry, the view graph, doppelgangers, and cutting the graph into groups."""

from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, group_matches, pair_arguments, verified

__all__ = ["TwoViewGeometry", "group_matches", "pair_arguments", "verified"]
