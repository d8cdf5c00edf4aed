"""The commands of each how-to page work as they are printed."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path

from support import frames_in, render, report, write_video
from typer.testing import CliRunner

from recon import pipelines
from recon.cli.main import app

DOCS = Path(__file__).parents[2] / "docs"


def run_commands(page, folder):
    """Run a page's blocks of `recon` commands in order, in a folder. Skip the blocks for other programs."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    for block in blocks:
        if not re.search(r"^recon ", block, re.MULTILINE):
            continue
        for line in block.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "recon", f"a block mixes recon's commands with others: {line}"
            with contextlib.chdir(folder):
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"


def test_coming_from_colmap(small_scene, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(small_scene / "images", project / "images")
    shutil.copytree(small_scene / "truth", project / "sparse/0")
    run_commands("colmap.md", tmp_path)
    for out in ("project/recon", "glomap-run", "extended", "adjusted"):
        assert pipelines.evaluate(tmp_path / out, small_scene / "truth")["auc@20"] > 90, out
    for export in ("text/0/images.txt", "ply/0.ply", "splat/images", "dense/0.ply"):
        assert (project / "recon" / export).exists()


def test_from_phone_to_splat(small_scene, tmp_path):
    shutil.copytree(small_scene / "images", tmp_path / "photos")
    walk = render(tmp_path / "walk", views=24, width=320, overlap=0.975)
    write_video(tmp_path / "clip.mov", frames_in(walk))
    run_commands("splat.md", tmp_path)
    for out in (tmp_path / "clip-recon", tmp_path / "photos/recon"):
        facts = report(out)
        assert facts["registered"] == facts["images"] == len(list(out.glob("splat/images/*")))
        assert (out / "splat/sparse/0/points3D.bin").exists()
    assert (tmp_path / "clip-recon/nerfstudio/transforms.json").exists()
