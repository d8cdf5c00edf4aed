"""The networks other than backbones, on the authors' code with random weights, and DINOv2 with its real ones."""

import argparse

import numpy as np
import pytest
import tiny
from PIL import Image
from support import run_steps, score, true_poses

from recon.core import InputError
from recon.geometry.poses import invert, transform
from recon.pipelines import models
from recon.pipelines.catalogue import installed
from recon.pipelines.testing import after, check_stage, running_on
from recon.pipelines.testing.rough import true_depth
from recon.plugins.common.networks import store
from recon.plugins.judge import doppelgangers
from recon.plugins.judge.attention import match_score
from recon.plugins.source.rendered import Rendered
from recon.plugins.tracks.deep import Deep

torch = pytest.importorskip("torch")
build = installed().build


@pytest.fixture
def with_copy(room, tmp_path):
    """The room's first view, the same stored sideways, and its last view."""
    (tmp_path / "with_copy").mkdir()
    first, *_, last = map(Image.open, sorted((room / "images").iterdir()))
    exif = Image.Exif()
    exif[0x0112] = 6
    first.save(tmp_path / "with_copy/0.png")
    exif[0x010F] = "another camera"
    first.rotate(90, expand=True).save(tmp_path / "with_copy/1.png", exif=exif)
    last.save(tmp_path / "with_copy/2.png")
    return tmp_path / "with_copy"


def assert_finds_the_copy(stage, folder):
    with running_on(folder) as context:
        found = stage.run(after(context, "source.folder"), context).candidates
    assert found.pairs[found.score.argmax()].tolist() == [0, 1]
    assert found.score.max() == pytest.approx(1, abs=1e-4)
    check_stage(stage)


def test_dino_with_real_weights(home, scenes, tmp_path):
    store.install("dinov2")
    assert models.check("dinov2")["sound"]
    with running_on(scenes / "castle") as context:
        found = build("retrieve", "dino", {"neighbours": 1}).run(after(context, "source.folder"), context).candidates
    assert np.isin(np.diff(found.pairs), [1, 2, 28, 29]).mean() > 0.8  # the photos go round a courtyard


def test_dinov3(home, with_copy):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**sizes, num_register_tokens=4))
    network.save_pretrained(home / "models/dinov3")
    assert_finds_the_copy(build("retrieve", "dino", {}), with_copy)


def test_salad(install, with_copy):
    pytest.importorskip("salad_aggregators.salad")
    weights = build("retrieve", "salad", {}).build(None).state_dict()
    install("salad", {key.replace("backbone.", "backbone.model."): value for key, value in weights.items()})
    assert_finds_the_copy(build("retrieve", "salad", {}), with_copy)


@pytest.mark.parametrize("name", ["aliked", "disk"])
def test_features_and_lightglue(name, install, with_copy):
    pytest.importorskip("kornia")
    features = build("features", name, {"count": 200, "side": 320})
    glue = build("matcher", "lightglue", {"threshold": 0})
    install(name, features.build(None).state_dict())
    install(f"lightglue-{name}", glue.build(None).state_dict())
    with running_on(with_copy, features=features, matcher=glue) as context:
        views = after(context, "source.folder").views
        upright, sideways = (context.features(views[row]) for row in range(2))
        matches = context.matches(views[0], views[1])
        assert len(context.features(views[0], 2)) > len(upright) > 100
    assert np.allclose(sideways.pixels, upright.pixels[:, ::-1] * [1, -1] + [0, 480], atol=0.01)
    assert (matches[:, 0] == matches[:, 1]).mean() > 0.9
    check_stage(features, accurate=False)
    check_stage(glue, accurate=False, features=features)


def test_lightglue_refuses_sift(install, with_copy):
    with (
        running_on(with_copy, matcher=build("matcher", "lightglue", {})) as context,
        pytest.raises(InputError, match="aliked"),
    ):
        after(context, "source.folder", "retrieve.auto", "cluster.single")


def score_pairs(judge, folder):
    check_stage(judge, accurate=False)
    with running_on(folder) as context:
        group = after(context, "source.folder").group(np.arange(3))
        return judge.judge(group.replace(pairs=np.array([[0, 2], [1, 2], [0, 1]]), effort=np.zeros(3, int)), context)


def test_doppelgangers(install, with_copy, monkeypatch):
    pytest.importorskip("mast3r.model")
    small = {"enc_depth": 1, "dec_depth": 10, "dec_embed_dim": 64, "dec_num_heads": 4}
    monkeypatch.setattr(doppelgangers, "ARCHITECTURE", doppelgangers.ARCHITECTURE | small)
    judge = build("judge", "doppelgangers", {})
    install("doppelgangers", {"model": judge.build(None).state_dict(), "args": argparse.Namespace(model="exit()")})
    scores = score_pairs(judge, with_copy)
    assert scores[0] == pytest.approx(scores[1], abs=1e-4) and scores[0] != scores[2] and 0 < scores[2] < 1


@pytest.mark.parametrize(
    ("votes", "score"), [([0.9, 0.6, 0.7, 0.1], 0.9), ([0.9, 0.2, 0.3, 0.1], 0.1), ([0.9, 0.7, 0.3, 0.1], 0.5)]
)
def test_doppelgangers_votes(votes, score):
    assert doppelgangers.majority_vote(np.array(votes)) == pytest.approx(score)


def test_attention(install, with_copy, monkeypatch):
    install("vggt-omega", tiny.vggt_omega(monkeypatch, None))
    scores = score_pairs(build("judge", "attention", {}), with_copy)
    assert scores[2] in (1 / 3, 1)  # the other two pairs show the same, so they rank side by side


def test_the_attention_score_tells_the_same_tokens_from_others():
    first, other = torch.randn(2, 3, 40, 32, generator=torch.Generator().manual_seed(0)) * 2
    same = torch.cat([first, first], 1)
    different = torch.cat([first, other], 1)
    assert match_score(same, same, 4) == pytest.approx(1)
    assert match_score(different, different, 4) < 0.1


def test_the_tracker(install, with_copy):
    pytest.importorskip("vggt.dependency.vggsfm_tracker")
    tracker = Deep(side=256)
    queries = np.array([[100.0, 100], [300, 200]])
    weights = tracker.build(None).state_dict()
    for name, tensor in weights.items():
        if "flow_head" in name:
            tensor.zero_()
    install("vggsfm", weights)
    with running_on(with_copy) as context:
        views = after(context, "source.folder").views
    pixels, visible = tracker.track([views[0], views[1]], queries)
    assert visible.shape == (2, 2) and (pixels[0] == queries).all()
    # With no flow it stays where it started, which is the same spot of the sideways copy.
    assert np.abs(pixels[1] - (queries[:, ::-1] * [1, -1] + [0, 480])).max() < 0.1
    check_stage(Deep(side=256, queries=16, neighbours=1), accurate=False)


def test_deep_tracks_are_snapped_and_merged(room, tmp_path, monkeypatch):
    camera = Rendered(width=480).camera

    def track_by_truth(_, views, queries):
        with running_on(room) as context:
            every = after(context, "source.folder").views
        poses = true_poses(every, room)[[every.name.tolist().index(view.name) for view in views]]
        x, y = queries.astype(int).T
        depth = true_depth(room, views[0].name)[y, x]
        rays = camera.rays(0, queries)
        points = transform(invert(poses[0]), rays / rays[:, 2:] * depth[:, None])
        pixels = camera.project(0, transform(poses[:, None], points))
        return pixels, camera.contains(0, pixels)

    monkeypatch.setattr(Deep, "track", track_by_truth)
    monkeypatch.setattr(Deep, "missing", lambda _: None)
    steps = "source.folder retrieve.auto cluster.single merge.averaging tracks.deep refine.schur"
    scene = run_steps(steps, room, tmp_path, options={"tracks.deep.neighbours": 2, "tracks.deep.side": 480})
    assert score(scene, room) > 97
    assert (scene.tracks.lengths > 3).sum() > 200  # longer than any one star
