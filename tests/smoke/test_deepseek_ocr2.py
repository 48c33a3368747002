import json
import math
import re

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.smoke import Smoke, losses_of

pytestmark = pytest.mark.cpu


def test_it_reads_the_images_and_the_recipe_finishes_the_job(project, next_port):
    smoke = Smoke(project, "deepseek-ocr2", next_port)
    output = succeeded(smoke.run("--", "--clip-grad", "1")).stdout
    # Four random digits and an end token cost this much without looking.
    blind_loss = 4 * math.log(10) / 5
    assert losses_of("deepseek-ocr2", output)[-1] < blind_loss / 4

    times = [float(time) for time in re.findall(r"grad norm: \S+ \| elapsed time per iteration: (\S+)", output)]
    assert f"Elapsed Time Per iteration: {sum(times[50:]) / 100:.1f}\n" in output
    assert "True Tokens per Second: " in output
    (log,) = smoke.folder.glob("logs/train_*.log")
    paths = (log, smoke.folder / "save_dir", smoke.folder / "save_dir/model.pt")
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o440, 0o750, 0o640]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("{", "broken JSON"),
        ("[]", "expected `conversations`"),
        (json.dumps({"conversations": [{"role": "user", "content": ""}]}), "the role 'user'"),
        (
            json.dumps({"conversations": [{"role": "<|Assistant|>", "content": "", "images": ["x.png"]}]}),
            "x.png does not exist",
        ),
    ],
    ids=["json", "shape", "role", "image"],
)
def test_wrong_data_names_its_line(project, next_port, line, phrase):
    data = project.write("mine.jsonl", f"\ufeff\r\n{line}\r\n")
    assert_refused(Smoke(project, "deepseek-ocr2", next_port).run("--", "--data-path", data), "mine.jsonl:2", phrase)
