import pytest


@pytest.fixture
def install(home):
    """Put a module's weights in recon's folder of models, as `recon models install` would have."""
    import safetensors.torch
    import torch

    from recon.plugins.common.networks.catalogue import MODELS

    def put(name, weights):
        path = home / "models" / name / MODELS[name].files[0]
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            safetensors.torch.save_file({key: value.clone() for key, value in weights.items()}, path)
        else:
            torch.save(weights, path)
        return path

    torch.manual_seed(0)
    return put
