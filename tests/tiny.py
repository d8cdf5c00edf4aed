"""The authors' own networks, built small and with random weights.

Each function is named after a model. It patches the authors' constructors and returns a checkpoint's content, or skips
the test if their code is absent. `folder` is where the model will be installed.
"""

import functools
import json
from pathlib import Path

import pytest


def _force_options(monkeypatch, module, name, **options):
    """Make every call of a module's constructor use these options."""
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: original(*args, **(kwargs | options)))


def vggt(monkeypatch, folder):
    module = pytest.importorskip("vggt.models.vggt")
    _force_options(monkeypatch, module, "Aggregator", patch_embed="conv", num_heads=4)
    original = module.VGGT.__init__
    monkeypatch.setattr(module.VGGT, "__init__", functools.partialmethod(original, embed_dim=64))
    network = module.VGGT()
    network.camera_head.pose_branch.fc2.weight.data *= 0.01
    network.camera_head.pose_branch.fc2.bias.data[:] = 0.25  # so that the field of view is not zero
    return network.state_dict()


def vggt_omega(monkeypatch, folder):
    module = pytest.importorskip("vggt_omega.models")
    from vggt_omega.models.layers.vision_transformer import init_weights_vit

    _force_options(monkeypatch, module, "VGGTOmega", embed_dim=64)
    network = module.VGGTOmega()
    network.apply(init_weights_vit)
    network.camera_head.camera_branch[-1].bias.data[:] = 1
    return network.state_dict()


def pi3(monkeypatch, folder):
    module = pytest.importorskip("pi3.models.pi3")
    from pi3.models.dinov2.hub.backbones import dinov2_vits14_reg

    monkeypatch.setattr(module, "dinov2_vitl14_reg", dinov2_vits14_reg)
    _force_options(monkeypatch, module, "TransformerDecoder", depth=1)
    monkeypatch.setattr(module.Pi3, "__init__", functools.partialmethod(module.Pi3.__init__, decoder_size="small"))
    return module.Pi3().state_dict()


def pi3x(monkeypatch, folder):
    module = pytest.importorskip("pi3.models.pi3x")
    from pi3.models.dinov2.models import vision_transformer

    _force_options(monkeypatch, vision_transformer, "DinoVisionTransformer", depth=1)
    _force_options(monkeypatch, module, "BlockRope", mlp_ratio=0.01)
    _force_options(monkeypatch, module, "TransformerDecoder", depth=1)
    return module.Pi3X(use_multimodal=False).state_dict()


def mapanything(monkeypatch, folder):
    module = pytest.importorskip("mapanything.models")
    import hydra
    from omegaconf import OmegaConf

    from recon.plugins.backbone.mapanything import MapAnything

    small = ["model=mapanything", "machine=aws", "model.encoder.size=small", "model.encoder.keep_first_n_layers=1"]
    sharing = {"depth": 4, "indices": "[1,2]", "dim": 384, "num_heads": 6}
    small += [f"model.info_sharing.module_args.{key}={value}" for key, value in sharing.items()]
    OmegaConf.register_new_resolver("special_float", float, replace=True)
    with hydra.initialize_config_dir(str(Path(module.__file__).parents[2] / "configs"), version_base=None):
        config = OmegaConf.to_container(hydra.compose("train", small).model.model_config, resolve=True)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return MapAnything().build(folder).state_dict()


def da3_small(monkeypatch, folder):
    pytest.importorskip("depth_anything_3.cfg")
    from recon.plugins.backbone.da3 import Da3

    return {f"model.{key}": value for key, value in Da3("da3-small").build(folder).state_dict().items()}
