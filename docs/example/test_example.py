from recon_example import BestFew, DropShortTracks

from recon.pipelines.testing import after, check_stage, kit_scene, running_on


def test_the_step():
    check_stage(DropShortTracks())


def test_the_tool():
    check_stage(BestFew())


def test_short_tracks_are_gone():
    steps = ["source.auto", "retrieve.auto", "graph.auto", "cluster.single", "merge.averaging", "tracks.sift"]
    with running_on(kit_scene()) as context:
        scene = after(context, *steps)
        result = DropShortTracks(min_views=4).run(scene, context)
    assert result.tracks.lengths.min() == 4
