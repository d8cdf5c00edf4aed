"""`recon models`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, install, check and adapt pretrained models.")
Name = Annotated[str, Argument(help="A model from `recon models list`.")]


@app.command("list")
def list_models() -> None:
    """List the models, their licences, and which are installed."""
    from recon.cli.display import print_table
    from recon.plugins.common.networks import store
    from recon.plugins.common.networks.catalogue import MODELS

    answer = {True: "yes", False: "no"}
    rows = [
        (name, model.stage, answer[store.folder_of(name).is_dir()], "yes" if model.tried else "never", model.licence)
        for name, model in MODELS.items()
    ]
    print_table(("Model", "Stage", "Installed", "Run with weights", "Licence"), rows)
    print("\n\"never\": recon's adapter is tested on the authors' code, but has never been run with trained weights.")
    print("Run `recon models check NAME` before you rely on one.")


@app.command()
def install(name: Name, yes: Annotated[bool, Option("--yes", help="Accept the licence unasked.")] = False) -> None:
    """Show a model's licence, then download its code and weights into recon's own folder."""
    from recon.plugins.common.networks import store

    model = store.find(name)
    print(f"Licence: {model.licence}\nWeights: {model.source}")
    for code in model.code:
        print(f"Code: github.com/{code.repository} at {code.commit[:7]}")
    if not (yes or store.folder_of(name).is_dir()):
        typer.confirm("Accept the licence and download?", abort=True)
    print(f"Installed in {store.install(name)}. {store.missing(name) or f'Try it: recon models check {name}'}")


@app.command()
def check(name: Name) -> None:
    """Run a model on a rendered scene, and score it against the truth. Exits with 1 if the result is not sound."""
    from recon.cli.display import progress_bars
    from recon.pipelines import models

    with progress_bars() as progress:
        figures = models.check(name, progress)
    print(json.dumps(figures))
    raise typer.Exit(not figures["sound"])


@app.command()
def adapt(
    scene: Annotated[Path, Argument(exists=True, help="The images or the video to train on.")],
    teacher: Annotated[Path, Option(metavar="DIR", help="A teacher's depth maps, such as MoGe's, as for --depth.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write.")],
    lidar: Annotated[Path | None, Option(metavar="DIR", help="LiDAR points as sparse depth maps.")] = None,
    model: Annotated[str, Option(metavar="NAME", help="Which DA3. By default, the first that is installed.")] = "",
    steps: Annotated[int, Option(min=1, help="Training steps, of one image each.")] = 1000,
) -> None:
    """Adapt DA3 to a kind of scene with GRF-Recon's LoRA."""
    from recon.cli.display import progress_bars
    from recon.pipelines import models

    with progress_bars() as progress:
        losses = models.adapt(scene, teacher, out, lidar, model, steps, progress)
    count = max(len(losses) // 10, 1)
    print(f"The loss went from {sum(losses[:count]) / count:.4f} to {sum(losses[-count:]) / count:.4f}.")
    print(f"Use it with --use backbone=da3 --set backbone.da3.lora={out}")
