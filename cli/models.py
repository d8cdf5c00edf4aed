"""`recon models`: the commands that list, install, check and adapt pretrained models."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, install, check and adapt pretrained models.")
ModelName = Annotated[str, Argument(help="A model from `recon models list`.")]


@app.command("list")
def list_models() -> None:
    """List the models, their licences, and which are installed."""
    from recon.cli.display import print_table
    from recon.plugins.common.networks import store
    from recon.plugins.common.networks.catalogue import MODELS

    rows = []
    for name, model in MODELS.items():
        is_installed = "yes" if store.folder_of(name).is_dir() else "no"
        was_run = "yes" if model.tried else "never"
        rows.append((name, model.stage, is_installed, was_run, model.licence))
    print_table(("Model", "Stage", "Installed", "Run with weights", "Licence"), rows)
    print("\n\"never\": recon's adapter is tested on the authors' code, but has never been run with trained weights.")
    print("Run `recon models check NAME` before you rely on one.")


@app.command()
def install(
    name: ModelName,
    yes: Annotated[bool, Option("--yes", help="Accept the licence without being asked.")] = False,
) -> None:
    """Show a model's licence, then download its code and weights into recon's own folder."""
    from recon.plugins.common.networks import store

    model = store.find(name)
    print(f"Licence: {model.licence}\nWeights: {model.source}")
    for code in model.code:
        print(f"Code: github.com/{code.repository} at {code.commit[:7]}")
    if not (yes or store.folder_of(name).is_dir()):
        typer.confirm("Accept the licence and download?", abort=True)
    folder = store.install(name)
    next_step = store.missing(name) or f"Try it: recon models check {name}"
    print(f"Installed in {folder}. {next_step}")


@app.command()
def check(name: ModelName) -> None:
    """Run a model on a rendered scene, and score it against the truth. Exits with 1 if the result is not sound."""
    from recon.cli.display import progress_bars
    from recon.pipelines import models

    with progress_bars() as progress:
        figures = models.check(name, progress)
    print(json.dumps(figures))
    raise typer.Exit(0 if figures["sound"] else 1)


@app.command()
def adapt(
    scene: Annotated[Path, Argument(exists=True, help="The images or the video to train on.")],
    teacher: Annotated[Path, Option(metavar="DIR", help="A teacher's depth maps, such as MoGe's, as for --depth.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write.")],
    lidar: Annotated[Path | None, Option(metavar="DIR", help="LiDAR points as sparse depth maps.")] = None,
    model: Annotated[str, Option(metavar="NAME", help="The model. By default, the first that is installed.")] = "",
    steps: Annotated[int, Option(min=1, help="Training steps, of one image each.")] = 1000,
) -> None:
    """Fine-tune a model, such as DA3, for a kind of scene, by training GRF-Recon's LoRA on depth maps."""
    from recon.cli.display import progress_bars
    from recon.pipelines import models

    with progress_bars() as progress:
        losses = models.adapt(scene, teacher, out, lidar, model, steps, progress)
    tenth = max(len(losses) // 10, 1)
    first_loss = sum(losses[:tenth]) / tenth
    last_loss = sum(losses[-tenth:]) / tenth
    print(f"The loss went from {first_loss:.4f} to {last_loss:.4f}.")
    kind, name = models.find_adaptable_stage(model)
    print(f"Use it with --use {kind}={name} --set {kind}.{name}.lora={out}")
