"""Named pipelines, and running them."""

from recon.pipelines.comparison import compare
from recon.pipelines.evaluation import evaluate
from recon.pipelines.progress import Progress
from recon.pipelines.runner import export, run
from recon.pipelines.stored import load

__all__ = ["Progress", "compare", "evaluate", "export", "load", "run"]
