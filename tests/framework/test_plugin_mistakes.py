"""The mistakes that a plugin's author makes most easily."""

from dataclasses import dataclass

import numpy as np
import pytest

from recon.core import Matcher, Tracks
from recon.pipelines.testing import after, check_stage, kit_scene, running_on


@dataclass(frozen=True)
class Crashing(Matcher):
    def match(self, first, second, effort, context):
        raise ZeroDivisionError


@dataclass(frozen=True)
class Empty(Matcher):
    def match(self, first, second, effort, context):
        return np.array([])


def test_a_crash_names_the_tool():
    with pytest.raises(ZeroDivisionError) as raised:
        check_stage(Crashing())
    assert raised.value.__notes__[0] == f"This happened in the tool Crashing, from {__name__}."


def test_an_empty_list_means_no_matches():
    with running_on(kit_scene(), matcher=Empty()) as context:
        scene = after(context, "source.auto", "retrieve.auto", "graph.auto")
    assert len(scene.candidates) and not scene.candidates.inliers.any()


def test_tracks_refuse_indices_for_a_mask():
    with pytest.raises(TypeError, match="mask"):
        Tracks.empty().select(np.arange(0))
