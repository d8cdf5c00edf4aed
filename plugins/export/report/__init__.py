"""Exporting the report: a page for people, and JSON for programs."""

import json
import string
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from recon.core import Context, Exporter, Scene
from recon.plugins.common.results.models import split_into_models
from recon.plugins.export.report.drawing import build_drawing
from recon.plugins.export.report.facts import collect_facts, select_page_facts


@dataclass(frozen=True)
class Report(Exporter):
    """Writes report.html, which opens offline and shows the model in 3D, and report.json with the same facts."""

    needs = ("poses", "assessment")
    files = ("report.html", "report.json")

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        facts = collect_facts(scene, context.out)
        (folder / "report.json").write_text(json.dumps(facts, indent=1))
        drawings = [build_drawing(model, context, len(scene.views)) for model in split_into_models(scene)]
        page = _render_page({"facts": select_page_facts(facts), "drawings": drawings})
        (folder / "report.html").write_text(page, "utf-8")


def _render_page(data: dict[str, Any]) -> str:
    """Fill page.html with the data and the scripts. Plotly's script is found without importing that slow package."""
    here = Path(__file__).parent
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    template = string.Template((here / "page.html").read_text("utf-8"))
    return template.substitute(
        data=json.dumps(data).replace("<", "\\u003c"),  # so that no file name can end the element or start another
        plotly=Path(str(plotly)).read_text("utf-8"),
        script=(here / "page.js").read_text("utf-8"),
    )
