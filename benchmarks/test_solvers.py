"""Adjusting and merging, on synthetic tracks."""

import pytest
from synthetic import make_survey, perturb, split_into_local_models

from recon.geometry.adjustment import adjust
from recon.geometry.intrinsics import FOCAL, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.metrics import auc, pair_errors
from recon.geometry.problem import Adjustment, Problem
from recon.pipelines.testing import running_on
from recon.pipelines.threads import limit_library_threads
from recon.plugins.common.tracks import triangulated
from recon.plugins.refine.ceres import adjust_with_ceres


@pytest.fixture(autouse=True)
def limit_threads_as_in_a_run():
    restore = limit_library_threads()
    yield
    restore()


@pytest.mark.parametrize("cameras", [30, 300, 3000])
@pytest.mark.parametrize("solve", [adjust, adjust_with_ceres], ids=["schur", "ceres"])
def test_adjustment(benchmark, solve, cameras):
    bundle = perturb(make_survey(cameras, 100))
    adjustment = Adjustment(free_intrinsics(bundle.cameras, FOCAL), Loss("cauchy", 2.0))
    result = benchmark.pedantic(solve, (bundle, adjustment), rounds=3 if cameras < 1000 else 1)
    benchmark.extra_info["cost"] = round(Problem(bundle, adjustment).cost(result.parameters))


def test_ten_thousand_cameras(benchmark, once, tmp_path):
    def merge_and_adjust(scene):
        with running_on(tmp_path) as context:
            scene = context.stage("merge", "hierarchical").run(scene, context)
            scene = scene.replace(tracks=triangulated(scene, truth.tracks))
            return context.stage("refine", "schur").run(scene, context)

    truth = make_survey(10_000)
    scene = once(merge_and_adjust, split_into_local_models(truth))
    errors = pair_errors(scene.poses.cam_from_world, truth.cam_from_world)
    benchmark.extra_info["auc@1"] = round(auc(errors, degrees=1), 1)
    assert not scene.poses.component.any()
