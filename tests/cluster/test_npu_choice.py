import pytest

from repro.cluster.npu_choice import npus_of
from repro.compat.allocation import Allocation
from repro.errors import ReproError
from tests.support.machines import make_machine

pytestmark = pytest.mark.npu
JOB = Allocation("slurm", "7", ("n1", "n2"), 1, 20000)
FOUR_CHIPS = {**{f"dev/davinci{number}": "" for number in range(4)}, "dev/davinci_manager": "", "tmp/other": ""}


def test_jobs_that_share_a_node_get_chips_of_their_own(tmp_path):
    environ = make_machine(tmp_path, FOUR_CHIPS).environ
    assert [npus_of(JOB, count, environ, tmp_path) for count in (2, 1)] == [[0, 1], [2]]
    with pytest.raises(ReproError, match="other jobs hold all but 1 of this node's 4"):
        npus_of(JOB, 2, environ, tmp_path)


def test_a_job_that_sees_only_its_own_chips_numbers_them_from_0(tmp_path):
    environ = make_machine(tmp_path, {"dev/davinci4": "", "dev/davinci5": ""}).environ
    assert [npus_of(JOB, 2, environ, tmp_path) for _ in range(2)] == [[0, 1]] * 2
