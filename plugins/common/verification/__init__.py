"""Having the backbone reconstruct groups, verifying its local models, and reconnecting components with more."""

from recon.plugins.common.verification.checks import VerifiedLocalModel
from recon.plugins.common.verification.group_reconstruction import infer, with_models

__all__ = ["VerifiedLocalModel", "infer", "with_models"]
