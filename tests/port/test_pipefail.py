"""`set -o pipefail` holds wherever the script's pipelines are written."""

import pytest

from tests.support.porting import argv_of, ported, really_run

pytestmark = pytest.mark.usefixtures("sandbox")
GET = 'get() { grep "^lr:" "$1" | cut -d" " -f2; }'
START = "set -eo pipefail\nfile=a.yaml\n"


@pytest.mark.parametrize(
    ("helper", "script"),
    [
        (GET, START + ". ./common.sh\nlr=$(get $file)"),
        (GET, ". ./common.sh\n" + START + "lr=$(get $file)"),
        ("", START + GET + "\nlr=$(get $file)"),
        (f"set -o pipefail\n{GET}", "set -e\nfile=a.yaml\n. ./common.sh\nlr=$(get $file)"),
        ("check() { grep lr $1 | cat; echo checked; }", START + ". ./common.sh\ncheck $file"),
        ("lr=$(grep lr $FILE | cat)\nother=1", START + "export FILE=$file\n. ./common.sh"),
    ],
)
def test_a_failed_pipeline_in_a_helper_ends_the_run(project, helper, script):
    project.write("a.yaml", "lr: 0.1\n")
    project.write("common.sh", helper)
    ported(project, script + '\npython t.py "x$lr"')
    assert len(really_run(project)[1]) == 1
    done, calls = really_run(project, "--file", "absent.yaml")
    assert done.returncode and not calls


def test_a_helper_that_falls_back_sees_the_failure(project):
    project.write("common.sh", "get() { grep lr $1 | cat || echo none; }")
    ported(project, "set -o pipefail\n. ./common.sh\npython t.py $(get absent) $(grep a absent | cat || echo no)")
    assert argv_of(project) == "python t.py none no"
