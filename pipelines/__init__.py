"""Running pipelines, and loading, exporting, evaluating and comparing their results.

A run goes through these modules in turn:

- `catalogue` finds the installed stages and pipelines.
- `planning` reads a pipeline's file and builds its stages, once `variants` has applied the user's changes.
- `runner` runs the steps in order, each through `stepping`, and has `publishing` move the results into place.
- `context` spreads the steps' tasks over workers, and `memo` keeps their answers in the `cache`.
"""

from recon.pipelines.comparison import compare
from recon.pipelines.evaluation import evaluate
from recon.pipelines.exporting import export
from recon.pipelines.progress import Progress
from recon.pipelines.runner import run
from recon.pipelines.stored import load

__all__ = ["Progress", "compare", "evaluate", "export", "load", "run"]
