"""What retrievers share: searching global descriptors, and scoring pairs by a quick match."""

import numpy as np

from recon.core import Array, Candidates, Context, Scene, View, Views
from recon.geometry.arrays import spaced_indices, unit
from recon.geometry.graphs import best_of_each_pair, rank_edges_by_node
from recon.plugins.common.descriptors.matching import mutual_nearest

_GLANCE = 768  # features a view in a quick match
_WORDS = 64
_BLOCK = 512


def unique_pairs(pairs: Array, scores: Array) -> Candidates:
    """Candidates from pairs in any order and with repeats."""
    distinct = pairs[:, 0] != pairs[:, 1]
    pairs, scores = np.sort(pairs[distinct], axis=1), scores[distinct]
    best = best_of_each_pair(pairs, scores)
    return Candidates.untried(pairs[best], scores[best])


def find_most_similar(descriptors: Array, neighbours: int) -> Candidates:
    """Each unit descriptor's nearest by cosine, a block of rows at a time."""
    count = len(descriptors)
    taken = min(neighbours + 1, count)
    pairs, scores = [], []
    for start in range(0, count, _BLOCK):
        cosines = descriptors[start : start + _BLOCK] @ descriptors.T
        nearest = np.argpartition(-cosines, taken - 1, axis=1)[:, :taken]
        pairs.append(np.column_stack([np.repeat(start + np.arange(len(nearest)), taken), nearest.ravel()]))
        scores.append(np.take_along_axis(cosines, nearest, axis=1).ravel())
    return unique_pairs(np.concatenate(pairs), np.clip(np.concatenate(scores), 0, 1))


def match_preemptively(scene: Scene, context: Context, pairs: Array, neighbours: int) -> Scene:
    """The scene with these pairs as candidates, scored by matching their first features.

    Each view keeps its best, and those next to it in name order.
    """
    context.map(
        "features",
        _prepare,
        ((scene.views[view],) for view in range(len(scene.views))),
        context.tool("features"),
        count=len(scene.views),
    )
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    firsts, starts = np.unique(pairs[:, 0], return_index=True)
    others = np.split(pairs[:, 1], starts[1:])
    tasks = ((scene.views[a], [scene.views[b] for b in rest]) for a, rest in zip(firsts, others, strict=False))
    counts = np.concatenate([[], *context.map("comparing", _glance, tasks, count=len(firsts))])
    candidates = Candidates.untried(pairs, counts / (counts + 50))
    kept = (rank_edges_by_node(pairs, counts) < neighbours).any(1) | (np.diff(pairs)[:, 0] <= 2)
    return scene.replace(candidates=candidates.select(kept))


def vlad_descriptors(views: Views, context: Context) -> Array:
    """A unit VLAD vector for each view (Arandjelovic and Zisserman, 2013), on words learnt from the views."""
    sample, extractor = [(views[view],) for view in spaced_indices(len(views), 64)], context.tool("features")
    words = _learn_words(np.concatenate(context.map("features", _prepare, sample, extractor)))
    tasks = ((views[view], words) for view in range(len(views)))
    vectors = np.stack(context.map("describing", _vlad, tasks, extractor, count=len(views)))
    return unit(vectors - vectors.mean(0))


def _prepare(context: Context, view: View) -> Array:
    descriptors = context.features(view).descriptors
    return descriptors[spaced_indices(len(descriptors), 128)]


def _glance(context: Context, first: View, others: list[View]) -> list[int]:
    own = context.features(first).descriptors[:_GLANCE]
    return [len(mutual_nearest(own, context.features(other).descriptors[:_GLANCE], 0.8)) for other in others]


def _learn_words(descriptors: Array) -> Array:
    """Spherical k-means."""
    samples = unit(descriptors.astype(np.float32))
    words = samples[spaced_indices(len(samples), _WORDS)]
    for _ in range(8):
        words = unit(_assign(samples, words) @ samples)
    return words


def _assign(samples: Array, words: Array) -> Array:
    """A row for each word, with ones at the samples nearest to it."""
    if not len(words):
        return np.zeros((0, len(samples)), np.float32)
    return (np.arange(len(words))[:, None] == (samples @ words.T).argmax(1)).astype(np.float32)


def _vlad(context: Context, view: View, words: Array) -> Array:
    samples = unit(context.features(view).descriptors.astype(np.float32))
    members = _assign(samples, words)
    sums = members @ samples
    return unit(unit(sums - (sums * words).sum(1, keepdims=True) * words).ravel())
