"""The other networks, on the authors' code with random weights, and DINOv2 with its real ones."""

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
def twice(room, tmp_path):
    """The room's first view, the same stored sideways, and its last view."""
    (tmp_path / "twice").mkdir()
    first, *_, last = map(Image.open, sorted((room / "images").iterdir()))
    exif = Image.Exif()
    exif[0x0112] = 6
    first.save(tmp_path / "twice/0.png")
    exif[0x010F] = "another camera"
    first.rotate(90, expand=True).save(tmp_path / "twice/1.png", exif=exif)
    last.save(tmp_path / "twice/2.png")
    return tmp_path / "twice"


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


def test_dinov3(home, twice):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**sizes, num_register_tokens=4))
    network.save_pretrained(home / "models/dinov3")
    assert_finds_the_copy(build("retrieve", "dino", {}), twice)


def test_salad(install, twice):
    pytest.importorskip("salad_aggregators.salad")
    weights = build("retrieve", "salad", {}).build(None).state_dict()
    install("salad", {key.replace("backbone.", "backbone.model."): value for key, value in weights.items()})
    assert_finds_the_copy(build("retrieve", "salad", {}), twice)


@pytest.mark.parametrize("name", ["aliked", "disk"])
def test_features_and_lightglue(name, install, twice):
    pytest.importorskip("kornia")
    features, glue = (
        build("features", name, {"count": 200, "side": 320}),
        build("matcher", "lightglue", {"threshold": 0}),
    )
    install(name, features.build(None).state_dict())
    install(f"lightglue-{name}", glue.build(None).state_dict())
    with running_on(twice, features=features, matcher=glue) as context:
        views = after(context, "source.folder").views
        upright, sideways = (context.features(views[row]) for row in range(2))
        matches = context.matches(views[0], views[1])
        assert len(context.features(views[0], 2)) > len(upright) > 100
    assert np.allclose(sideways.pixels, upright.pixels[:, ::-1] * [1, -1] + [0, 480], atol=0.01)
    assert (matches[:, 0] == matches[:, 1]).mean() > 0.9
    check_stage(features, accurate=False)
    check_stage(glue, accurate=False, features=features)


def test_lightglue_refuses_sift(install, twice):
    with (
        running_on(twice, matcher=build("matcher", "lightglue", {})) as context,
        pytest.raises(InputError, match="aliked"),
    ):
        after(context, "source.folder", "retrieve.auto", "cluster.single")


def judged(judge, folder):
    check_stage(judge, accurate=False)
    with running_on(folder) as context:
        group = after(context, "source.folder").group(np.arange(3))
        return judge.judge(group.replace(pairs=np.array([[0, 2], [1, 2], [0, 1]]), effort=np.zeros(3, int)), context)


def test_doppelgangers(install, twice, monkeypatch):
    pytest.importorskip("mast3r.model")
    small = {"enc_depth": 1, "dec_depth": 10, "dec_embed_dim": 64, "dec_num_heads": 4}
    monkeypatch.setattr(doppelgangers, "ARCHITECTURE", doppelgangers.ARCHITECTURE | small)
    judge = build("judge", "doppelgangers", {})
    install("doppelgangers", {"model": judge.build(None).state_dict(), "args": argparse.Namespace(model="exit()")})
    scores = judged(judge, twice)
    assert scores[0] == pytest.approx(scores[1], abs=1e-4) and scores[0] != scores[2] and 0 < scores[2] < 1


@pytest.mark.parametrize(
    ("votes", "score"), [([0.9, 0.6, 0.7, 0.1], 0.9), ([0.9, 0.2, 0.3, 0.1], 0.1), ([0.9, 0.7, 0.3, 0.1], 0.5)]
)
def test_doppelgangers_votes(votes, score):
    assert doppelgangers.voted(np.array(votes)) == pytest.approx(score)


def test_attention(install, twice, monkeypatch):
    install("vggt-omega", tiny.vggt_omega(monkeypatch, None))
    scores = judged(build("judge", "attention", {}), twice)
    assert scores[2] in (1 / 3, 1)  # the other two pairs show the same, so they rank side by side


def test_the_attention_score_tells_the_same_tokens_from_others():
    first, other = torch.randn(2, 3, 40, 32, generator=torch.Generator().manual_seed(0)) * 2
    same, different = torch.cat([first, first], 1), torch.cat([first, other], 1)
    assert match_score(same, same, 4) == pytest.approx(1)
    assert match_score(different, different, 4) < 0.1


def test_the_tracker(install, twice):
    pytest.importorskip("vggt.dependency.vggsfm_tracker")
    tracker, queries = Deep(side=256), np.array([[100.0, 100], [300, 200]])
    install("vggsfm", {k: v * ("flow_head" not in k) for k, v in tracker.build(None).state_dict().items()})
    with running_on(twice) as context:
        views = after(context, "source.folder").views
    pixels, seen = tracker.follow([views[0], views[1]], queries)
    assert seen.shape == (2, 2) and (pixels[0] == queries).all()
    # With no flow it stays where it started, which is the same spot of the sideways copy.
    assert np.abs(pixels[1] - (queries[:, ::-1] * [1, -1] + [0, 480])).max() < 0.1
    check_stage(Deep(side=256, queries=16, neighbours=1), accurate=False)


def test_deep_tracks_are_snapped_and_merged(room, tmp_path, monkeypatch):
    camera = Rendered(width=480).camera

    def follow(_, views, queries):
        with running_on(room) as context:
            every = after(context, "source.folder").views
        poses = true_poses(every, room)[[every.name.tolist().index(view.name) for view in views]]
        rays, depth = camera.rays(0, queries), true_depth(room, views[0].name)[tuple(queries.astype(int).T[::-1])]
        pixels = camera.project(
            0, transform(poses[:, None], transform(invert(poses[0]), rays / rays[:, 2:] * depth[:, None]))
        )
        return pixels, camera.contains(0, pixels)

    monkeypatch.setattr(Deep, "follow", follow)
    monkeypatch.setattr(Deep, "missing", lambda _: None)
    steps = "source.folder retrieve.auto cluster.single merge.averaging tracks.deep refine.schur"
    scene = run_steps(steps, room, tmp_path, options={"tracks.deep.neighbours": 2, "tracks.deep.side": 480})
    assert score(scene, room) > 97
    assert (scene.tracks.lengths > 3).sum() > 200  # longer than any one star
