"""Bringing the records of an older stored format up to the present one."""

from typing import Any

import numpy as np

from recon.core import Candidates, PairStatus


def migrate(record: str, fields: dict[str, Any], version: int) -> dict[str, Any]:
    """The present fields of a record, from those that it had in format `version`."""
    if version == 1 and record == "Candidates":
        # It marked an untried pair with -1 inliers and a suspected one with `aside`, and kept no two-view geometry.
        inliers, suspected = fields["inliers"], fields["aside"]
        cases = [inliers < 0, inliers == 0, suspected]
        status = np.select(cases, [PairStatus.UNTRIED, PairStatus.REJECTED, PairStatus.SUSPECTED], PairStatus.VERIFIED)
        kept = {"effort": fields["effort"], "trust": fields["trust"], "inliers": inliers.clip(0), "status": status}
        return Candidates.untried(fields["pairs"], fields["score"]).fields() | kept
    if version == 1 and record == "LocalModel":
        return fields | {"triangulated": fields["backbone"] == "geometric"}
    return fields
