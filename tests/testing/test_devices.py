import pytest

from tests.support.project import ROOT

TWO_GPUS = 'packages=TORCH_CUDA | PADDLE_GPU, tools={"nvidia-smi": H100 + "\\n" + H100}'
CLAIMS = "def test_it(claim_device): claim_device({})"


def run(pytester, machine, tests, *args):
    pytester.makeconftest(
        f"""
        import sys, pytest
        sys.path.insert(0, {str(ROOT)!r})
        from tests.support.machines import *
        @pytest.fixture(scope="session")
        def machine(tmp_path_factory):
            return make_machine(tmp_path_factory.mktemp("root"), {machine})
        """
    )
    pytester.makepyfile(tests)
    return pytester.runpytest_subprocess("-rsf", *args)


@pytest.fixture(autouse=True)
def outside_our_own_worker(monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.mark.npu
@pytest.mark.parametrize(
    ("args", "outcome"),
    [([], "skipped"), (["--require-device", "cuda"], "skipped"), (["--require-device", "npu"], "failed")],
)
def test_an_absent_device_skips_unless_it_is_required(pytester, args, outcome):
    result = run(pytester, "", CLAIMS.format("'npu'"), *args)
    result.assert_outcomes(**{outcome: 1})
    result.stdout.fnmatch_lines(["*npu: no chip*"])


@pytest.mark.cuda
def test_a_card_that_paddle_does_not_support_stays_a_skip(pytester):
    result = run(pytester, TWO_GPUS, CLAIMS.format("'cuda', 'paddle'"), "--require-device", "cuda")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*sm_90*"])


def test_workers_share_neither_a_device_nor_a_port(pytester):
    tests = """
    import os, time, pytest
    @pytest.mark.parametrize("count", [1, 2, 1] * 3)
    def test_it(claim_device, next_port, workers_folder, count):
        ids = claim_device("cuda", count=count)["CUDA_VISIBLE_DEVICES"].split(",")
        assert len(ids) == count
        for name in ids:
            (workers_folder / f"using-{name}").mkdir()
        for _ in range(100):
            owner = workers_folder / f"port-{next_port()}"
            owner.mkdir(exist_ok=True)
            (owner / os.environ["PYTEST_XDIST_WORKER"]).touch()
            assert len(list(owner.iterdir())) == 1
        time.sleep(0.1)
        for name in ids:
            (workers_folder / f"using-{name}").rmdir()
    """
    run(pytester, TWO_GPUS, tests, "-n", "3").assert_outcomes(passed=9)


@pytest.mark.parametrize(
    ("machine", "args", "line"),
    [
        (TWO_GPUS, ["-m", "cuda", "-n", "2"], "repro: 1 test ran on a CUDA GPU, and 1 passed"),
        ("", ["-m", "cuda and not npu"], "repro: no test ran on a CUDA GPU (*). The 1 that ran need none"),
        ("", ["-m", "cpu"], "repro: no test here has the marker cpu; `pytest --pyargs repro -m cpu` runs *"),
    ],
)
def test_a_marked_run_ends_with_what_ran_on_the_device(pytester, monkeypatch, machine, args, line):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    tests = "import pytest\npytestmark = pytest.mark.cuda\ndef test_plan(): pass\n" + CLAIMS.format("'cuda'")
    pytest.LineMatcher(run(pytester, machine, tests, *args).outlines[-1:]).fnmatch_lines([line])
