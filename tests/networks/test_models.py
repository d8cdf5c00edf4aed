"""Installing, loading, checking and adapting pretrained models: `recon models`."""

import dataclasses
import shutil

import numpy as np
import pytest
import tiny
from support import recon

from recon.core import InputError
from recon.pipelines import Progress, models
from recon.plugins.backbone.auto import Auto
from recon.plugins.backbone.da3 import Da3
from recon.plugins.common.networks import store
from recon.plugins.common.networks.catalogue import MODELS, Code
from recon.plugins.common.networks.running import read_weights

torch = pytest.importorskip("torch")


def test_nothing_is_downloaded_unless_the_licence_is_accepted(home):
    result = recon("models", "install", "pi3", input="n\n")
    assert "non-commercial" in result.stdout and result.returncode and not home.exists()


def test_install_is_all_or_nothing(home, tmp_path, monkeypatch):
    (tmp_path / "archive/repository-1/src/net").mkdir(parents=True)
    (tmp_path / "archive/repository-1/src/net/__init__.py").write_text("")
    (tmp_path / "model.safetensors").write_text("weights")
    model = dataclasses.replace(
        MODELS["da3"], source=tmp_path.as_uri(), code=(Code("owner/repository", "1", "src/net"),)
    )
    monkeypatch.setitem(MODELS, "da3", model)
    monkeypatch.setattr(Code, "url", (tmp_path / "code.tar.gz").as_uri())
    with pytest.raises(InputError, match="Cannot install da3"):
        store.install("da3")
    assert not list((home / "models").iterdir()) and Auto().delegates == ("geometric",)

    shutil.make_archive(tmp_path / "code", "gztar", tmp_path / "archive")
    assert (store.install("da3") / "code/net/__init__.py").is_file()
    assert Auto().delegates == ("geometric", "da3")


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"weight": Trap()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="holds code"):
        read_weights(tmp_path / "model.pt")
    assert not (tmp_path / "sprung").exists()


def test_weights_that_do_not_fit_are_refused(install, monkeypatch):
    weights = tiny.da3_small(monkeypatch, None)
    del weights["model.backbone.pretrained.blocks.0.attn.qkv.weight"]
    install("da3-small", weights)
    with pytest.raises(InputError, match="do not fit"):
        Da3().load()


def test_check_fails_an_untrained_network(install, monkeypatch):
    install("da3-small", tiny.da3_small(monkeypatch, None))
    monkeypatch.setattr(Da3, "side", 112)
    assert not models.check("da3-small")["sound"]


def test_lora(install, room, tmp_path, monkeypatch):
    install("da3-small", tiny.da3_small(monkeypatch, None))
    monkeypatch.setattr(Da3, "side", 84)
    (tmp_path / "teacher").mkdir()
    shutil.copy(room / "depth/000003.png", tmp_path / "teacher")
    out = tmp_path / "lora.safetensors"
    losses = models.adapt(room, tmp_path / "teacher", out, room / "depth", "", 25, Progress())
    assert np.mean(losses[-3:]) < losses[0] and np.mean(np.diff(losses) < 0) > 0.8

    before, after = (Da3(lora=path).load().state_dict() for path in (None, out))
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert len(changed) == 4 and all(key.endswith("attn.qkv.weight") for key in changed)
    assert all(abs(after[key].norm() / before[key].norm() - 1) < 1e-4 for key in changed)
    lora_size = sum(tensor.numel() for tensor in read_weights(out).values())
    assert lora_size < 0.01 * sum(tensor.numel() for tensor in before.values())
    with pytest.raises(InputError, match="new file"):
        models.adapt(room, tmp_path / "teacher", out, None, "", 1, Progress())
