"""EPO's fused step against plain torch autograd, and its first-order optimiser."""

import os
import subprocess
import sys

import pytest
from support import score

from recon import pipelines
from recon.core import InputError
from recon.plugins.depth.files import Files

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def reference_losses(matrices, depths, pairs, fields, clamp):
    """`edge_losses` in plain torch operations."""
    first, second = pairs.T
    depth = depths[first, :, None]
    projected = torch.cat([fields.pixels[first] * depth, depth, torch.ones_like(depth)], 2) @ matrices.mT
    cells = projected[..., :2] / projected[..., 2:]
    valid = (projected[..., 2] > 0) & (cells >= 0).all(2) & (cells < fields.extents[second, None, 1:] - 1).all(2)
    valid &= torch.arange(depths.shape[1], device=valid.device) < fields.extents[first, :1]
    grid = 2 * cells / (cells.new_tensor(fields.distances.shape[:0:-1]) - 1) - 1
    samples = torch.nn.functional.grid_sample(fields.distances[second, None], grid[:, None], align_corners=True)
    distance = samples[:, 0, 0].clamp(max=clamp)
    loss = torch.nn.functional.huber_loss(distance, torch.zeros_like(distance), reduction="none")
    return (loss * valid).sum(1) / valid.sum(1).clamp(min=1)


@pytest.mark.parametrize("triton", [False, True])
def test_forward_and_backward(triton):
    from recon.plugins.refine.epo.fused import Fields, edge_losses

    device = "cuda" if triton and pytest.importorskip("triton") and torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    with torch.device(device):
        extents = torch.tensor([[700, 40, 30], [650, 35, 30], [3, 40, 25]])
        fields = Fields(torch.rand(3, 700, 2) * 50 - 5, torch.rand(3, 30, 40) * 8, extents)
        pairs = torch.tensor([[0, 1], [1, 0], [2, 1], [0, 2]])
        upstream = torch.rand(4)
        matrices = (torch.eye(3, 4) + torch.randn(4, 3, 4) * torch.tensor([0.003, 0.003, 0.1, 0.4])).requires_grad_()
        depths = (torch.rand(3, 700) * 3 + 0.1).requires_grad_()
    results = []
    for losses in (
        edge_losses(matrices, depths, pairs, fields, 6.0, triton),
        reference_losses(matrices, depths, pairs, fields, 6.0),
    ):
        results.append([losses, *torch.autograd.grad(losses @ upstream, [matrices, depths])])
    for found, expected in zip(*results, strict=True):
        assert (found - expected).abs().max() < 1e-3 * expected.abs().max()


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from recon.plugins.refine.epo.fused_triton import BLOCK, sample

types = dict.fromkeys(sample.arg_names, "*fp32") | dict.fromkeys(["pairs", "extents"], "*i64") | {"clamp": "fp32"}
types |= dict.fromkeys(["points", "rows", "columns"], "i32") | dict.fromkeys(["backward", "block"], "constexpr")
for backward in (False, True):
    source = triton.compiler.ASTSource(sample, types, {"backward": backward, "block": BLOCK})
    print(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"][1:4].decode())
"""


def test_triton_compiles_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", COMPILE], env=environment).split() == [b"ELF", b"ELF"]


def test_adamw_improves_a_networks_output(scenes, tmp_path):
    kitchen = scenes / "kitchen"
    scene = pipelines.run("epo", kitchen, tmp_path, start=kitchen / "vggt", options={"refine.epo.optimizer": "adamw"})
    assert score(scene, kitchen) > 92


def test_epos_archive_of_depths_runs_no_code(finished, tmp_path):
    view = pipelines.load(finished).views[0]
    torch.save({"000000": {"depth": torch.full((30, 40), 2.0)}}, tmp_path / "depths.pth")
    assert (Files(tmp_path).measured(view).depth == 2).all()
    torch.save({"000000": {"depth": score}}, tmp_path / "code.pth")
    with pytest.raises(InputError, match="more than arrays"):
        Files(tmp_path / "code.pth").measured(view)
