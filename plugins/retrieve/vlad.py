"""Retrieval by VLAD (Arandjelovic and Zisserman, 2013), which needs no weights."""

import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge

from recon.core import Array, Context, Retriever, Scene, View, Views
from recon.geometry.arrays import spaced_indices, unit
from recon.plugins.retrieve.candidates import find_most_similar

_WORDS = 64
_FEATURES = 1536  # a view's first and largest, which are aggregated
_TRAINING_VIEWS = 64
_TRAINING_FEATURES = 64  # of each of those views
_KMEANS_ITERATIONS = 6


@dataclass(frozen=True)
class Vlad(Retriever):
    """Pairs each view with those whose VLAD vectors are most similar. The vocabulary is learnt from the scene."""

    neighbours: Annotated[int, Ge(1)] = 64
    """The number of candidates for each view."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return scene.replace(candidates=find_most_similar(compute_vlad(scene.views, context), self.neighbours))


def compute_vlad(views: Views, context: Context) -> Array:
    """(views, d) a VLAD vector of length 1 for each view, centred on the scene's mean."""
    extractor = context.tool("features")
    training = ((views[row],) for row in spaced_indices(len(views), _TRAINING_VIEWS))
    words = _learn_words(np.concatenate(context.map("features", _sample_descriptors, training, extractor)))
    tasks = ((views[row], words) for row in range(len(views)))
    vectors = np.stack(context.map("describing", _aggregate, tasks, extractor))
    vectors -= vectors.mean(0)
    return unit(vectors)


def _sample_descriptors(context: Context, view: View) -> Array:
    descriptors = context.features(view).descriptors[:_FEATURES]
    return descriptors[spaced_indices(len(descriptors), _TRAINING_FEATURES)]


def _learn_words(descriptors: Array) -> Array:
    if not len(descriptors):
        return np.zeros((1, descriptors.shape[1]), np.float32)
    samples = descriptors.astype(np.float32)
    start = samples[spaced_indices(len(samples), _WORDS)]
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which keeps its word
        words, _ = scipy.cluster.vq.kmeans2(samples, start, _KMEANS_ITERATIONS, minit="matrix", check_finite=False)
    return unit(words)


def _aggregate(context: Context, view: View, words: Array) -> Array:
    """Sum each word's descriptors, less their part along the word, and normalise each sum and then the whole."""
    samples = context.features(view).descriptors[:_FEATURES].astype(np.float32)
    members = np.zeros((len(words), len(samples)), np.float32)
    members[(samples @ words.T).argmax(1), np.arange(len(samples))] = 1
    sums = members @ samples
    residuals = sums - (sums * words).sum(1, keepdims=True) * words
    return unit(unit(residuals).ravel())
