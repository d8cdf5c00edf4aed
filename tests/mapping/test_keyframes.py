"""Adjusting a video through its keyframes."""

import numpy as np
import pytest
from support import render

from recon.core import Poses
from recon.pipelines.testing import after, running_on
from recon.plugins.common.adjustment import rounds
from recon.plugins.common.adjustment.keyframes import refine_through_keyframes
from recon.plugins.refine.schur import Schur


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """A video of 40 frames, with poses and tracks but not yet adjusted."""
    folder = render(tmp_path_factory.mktemp("walk"), views=40, width=320, overlap=0.96, heading=30)
    with running_on(folder) as context:
        yield after(context, "source.folder", "cluster.chunks", "merge.chain", "tracks.backbone")


def test_points_stay_with_their_tracks_when_only_some_are_adjusted(tracked, monkeypatch):
    whole = Schur(keyframes=True).run(tracked, None)
    monkeypatch.setattr(rounds, "_MAX_OBSERVATIONS", 1000)
    monkeypatch.setattr(rounds, "_MIN_TRACKS_PER_VIEW", 80)
    sampled = Schur(keyframes=True).run(tracked, None)
    assert len(sampled.tracks.view) > 0.9 * len(whole.tracks.view)
    assert np.median(sampled.bundle.errors) < 0.3


def test_an_undone_adjustment_is_reported(tracked, monkeypatch):
    monkeypatch.setattr(rounds, "_is_worse", lambda *_: True)
    assert "was undone" in Schur(keyframes=True).run(tracked, None).notes[-1].text


def test_a_split_among_the_keyframes_splits_the_frames(tracked):
    def split(scene):
        label = np.where(scene.poses.posed, np.arange(40) >= 26, -1)
        return scene.replace(poses=Poses.of(scene.poses.cam_from_world, label))

    scene = refine_through_keyframes(tracked, split)
    component = scene.poses.component
    assert not component[:23].any()
    assert (component[29:] == 1).all()
    mean_component = scene.tracks.total(component[scene.tracks.view]) / scene.tracks.lengths
    assert np.isin(mean_component, [0, 1]).all()  # no track spans both
