"""Having the backbone reconstruct groups of views, and adding the verified local models to a Scene."""

import logging
from collections.abc import Iterable

import numpy as np

from recon.core import Array, Context, Edges, Group, Scene
from recon.plugins.common.local_models.depth_grids import coarsen_model
from recon.plugins.common.verification.checks import VerifiedLocalModel, verify_local_model

log = logging.getLogger(__name__)


def infer(
    scene: Scene, context: Context, groups: list[Array], consecutive: bool = False
) -> list[VerifiedLocalModel | None]:
    """Reconstruct each group of views with the backbone, in parallel, and verify the local models.

    Each of `groups` is an (n,) integer array of rows of `scene.views`. The backbone is given the verified pairs of
    `scene.candidates` within the group, so match those first. Set `consecutive` if each group is a run of successive
    video frames.

    Returns one result for each group, in order: a `VerifiedLocalModel` whose views are rows of `scene.views`, or None
    if the backbone gave no model or it failed verification. A model may lack some views of its group. Pass the results
    to `with_models` to add them to the scene.
    """
    tasks = ((scene.group(members, consecutive),) for members in groups)
    results = context.map("reconstructing", _reconstruct_and_verify, tasks, context.tool("backbone"), count=len(groups))
    if groups:
        sizes = [len(result.model) for result in results if result]
        total = sum(len(members) for members in groups)
        log.debug("%d of %d groups gave a model, with %d of their %d views", len(sizes), len(groups), sum(sizes), total)
    return [
        _renumber_views(result, members) if result else None for result, members in zip(results, groups, strict=True)
    ]


def with_models(scene: Scene, results: Iterable[VerifiedLocalModel | None]) -> Scene:
    """Return a copy of the scene with the results of `infer` added, skipping each None.

    Each model is appended to `scene.locals`. Its pairs are appended to `scene.edges`, with the lower view first and
    the model's index as their `local`. The poses do not change: a `merge` step computes them from the models.
    """
    models = list(scene.locals)
    edges = [scene.edges]
    for result in filter(None, results):
        edges.append(Edges.of(np.sort(result.pairs, axis=1), result.weight, local=len(models)))
        models.append(result.model)
    return scene.replace(locals=tuple(models), edges=Edges.concatenate(edges))


def _reconstruct_and_verify(context: Context, group: Group) -> VerifiedLocalModel | None:
    model = context.reconstruct(group)
    return verify_local_model(context, group, coarsen_model(model)) if model else None


def _renumber_views(result: VerifiedLocalModel, members: Array) -> VerifiedLocalModel:
    """Replace the rows of a group by those of the scene."""
    model = result.model.replace(view=members[result.model.view])
    return result.replace(model=model, pairs=members[result.pairs])
