"""A backbone with no weights: classical structure from motion on a small group."""

from dataclasses import dataclass

from recon.core import Backbone, Context, Group, LocalModel
from recon.plugins.backbone.geometric.photos import reconstruct_photos
from recon.plugins.common.local_models import from_bundle


@dataclass(frozen=True)
class Geometric(Backbone):
    """Incremental structure from motion on the shared matches, with unknown focal lengths. Needs no weights."""

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        bundle = reconstruct_photos(group, context)
        return from_bundle(bundle, "geometric") if bundle else None
