from recon_example import BestFew, DropShortTracks

from recon.pipelines.testing import check_stage


def test_the_step():
    check_stage(DropShortTracks())


def test_the_tool():
    check_stage(BestFew())
