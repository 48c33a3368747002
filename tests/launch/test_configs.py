"""Configs as settings: reading them, finding them, and writing a copy."""

import json
import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from repro.launch.configs.files import Files, text_with
from repro.launch.configs.snapshot import snapshot
from repro.launch.job import Job

SAME = {
    "c.yaml": "# tuned\noptim:\n  lr: 0.05\n  betas: [0.9, 0.95]\nname: é run\nlayers:\n  - size: 8\nfast: yes\n",
    "c.json": '{\n"optim": {\n\t"lr": 0.05,\n"betas": [0.9, 0.95]},\n"name": "é run",\n'
    '"layers": [\n{"size": 8}],\n"fast": true}',
    "c.toml": '# tuned\n\noptim.lr = 0.05\noptim.betas = [0.9, 0.95]\nname = "é run"\n\n'
    "layers = [{size = 8}]\nfast = true\n",
}


def document(name, text):
    return Files({name: text if isinstance(text, bytes) else text.encode()}).document(name)


def values(name, text):
    return {entry.key: entry.shown for entry in document(name, text).entries}


def job_in(project, line, **variables):
    return Job(shlex.split(line), {"PWD": str(project.path), "HOME": str(project.home), **variables})


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("saved", [str, lambda text: text.replace("\n", "\r\n"), "\ufeff{}".format])
def test_each_format_gives_the_same_values_and_lines(name, saved):
    entries = document(name.upper(), saved(SAME[name])).entries
    assert [(entry.key, entry.shown, entry.line) for entry in entries] == [
        ("optim.lr", "0.05", 3),
        ("optim.betas", "[0.9, 0.95]", 4),
        ("name", "é run", 5),
        ("layers[0].size", "8", 7),
        ("fast", "true", 8),
    ]


def test_tags_merges_and_references_are_ordinary(tmp_path):
    text = f"""
        base: &base {{lr: 1, size: 2}}
        run: {{<<: *base, lr: 3}}
        out: ${{root}}/x
        model: !new:pkg.Net {{depth: !ref <base>}}
        evil: !!python/object/apply:os.mkdir ['{tmp_path}/made']
    """
    found = values("c.yaml", text)
    assert (found["run.lr"], found["run.size"], found["out"]) == ("3", "2", "${root}/x")
    assert (found["model.!"], found["model.depth"]) == ("!new:pkg.Net", "!ref <base>")
    assert not document("c.yaml", text).problems and not (tmp_path / "made").exists()


SCALARS = st.none() | st.booleans() | st.integers(-9, 9) | st.text("a1.e, []\n\"'", max_size=4)
TREES = st.dictionaries(
    st.sampled_from("abc"),
    st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner)),
)


@given(TREES, TREES)
def test_values_are_equal_only_where_the_configs_are(a, b):
    as_json = [json.dumps(tree, sort_keys=True) for tree in (a, b)]
    for name, write in (("c.yaml", yaml.safe_dump), ("c.json", json.dumps)):
        assert (values(name, write(a)) == values(name, write(b))) == (as_json[0] == as_json[1])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "a: " + "[" * 200),
        ("c.yaml", "a: &a [*a]"),
        ("c.yaml", "a: &a {<<: *a}"),
        ("c.yaml", "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))),
        ("c.json", '{"a": ' * 100_000),
        ("c.toml", "a = " + "[" * 100_000),
    ],
    ids=["deep", "cycle", "merge-cycle", "aliases", "deep-json", "deep-toml"],
)
def test_past_a_limit_a_config_is_text(name, text):
    read = document(name, text)
    assert read[:3] == (text, None, ()) and read.limit


@pytest.mark.parametrize(
    ("name", "text", "path", "kept"),
    [
        ("c.yaml", "a: &x {out: o, lr: 7e-6}\nb: {<<: *x}\nt: !ref <a>", ("b", "out"), {"a.out": "o", "t": "!ref <a>"}),
        ("c.yaml", "data: &d é\nruns:\n- out: *d\n  id: '1'", ("runs", 0, "out"), {"data": "é", "runs[0].id": '"1"'}),
        ("c.json", '{"a": "o", "b": {"out": "o"}}', ("b", "out"), {"a": "o"}),
        ("c.toml", "[b]\nx = { a = 'o', out = 'o' } # 'o'", ("b", "x", "out"), {"b.x.a": "o"}),
    ],
)
def test_a_copy_differs_in_one_value(name, text, path, kept):
    before, after = values(name, text), values(name, text_with(name, text, {path: 'new "place"'}))
    assert [value for key, value in after.items() if before[key] != value] == ['new "place"']
    assert kept.items() <= after.items()


def test_a_setting_knows_its_origin(project):
    project.write("conf/base.yaml", "root: /data\nsize: 1\nlr: 1\n")
    project.write("conf/c.yaml", "_base_: base.yaml\nsize: 2\ntrain_file: ${root}/${oc.env:SET,a}.txt\nmicro_batch: 4")
    job = job_in(project, "torchrun t.py conf/c.yaml --lr 3 optim.eps=4", PET_NNODES="2")
    found = {name: job.settings.find(name) for name in ("root", "size", "--micro-batch", "lr", "optim.eps")}
    assert {name: (one.value, one.origin, one.place and one.place[1]) for name, one in found.items()} == {
        "root": ("/data", "config", 1),
        "size": ("2", "config", 2),
        "--micro-batch": ("4", "config", 4),
        "lr": ("3", "flag", None),
        "optim.eps": ("4", "key", None),
    }
    assert (job.settings.text("train_file"), job.setting("nodes").origin) == ("/data/a.txt", "variable")


def test_which_files_are_configs(project):
    for name, text in {
        "a.yaml": "deepspeed_config: {deepspeed_config_file: ds.json}",
        "ds.json": "{}",
        "sft.json": '{"a": 1}',
        "model.py": "depth = 1",
        "rows.json": '[{"a": 1}]',
        "train.json": '{"a": 1}',
        "old.yaml": "a: 1",
    }.items():
        project.write(name, text)
    line = "accelerate launch --config_file a.yaml t.py sft.json model.py rows.json --data train.json --out old.yaml"
    found = {config.path.rpartition("/")[2]: config.reader for config in job_in(project, line).configs}
    assert found == {"a.yaml": "launcher", "ds.json": "deepspeed", "sft.json": "trainer", "model.py": "trainer"}


def test_accelerate_reads_its_default_config(project):
    project.write("../.cache/huggingface/accelerate/default_config.yaml", "num_processes: 8\nnum_machines: 2")
    assert job_in(project, "accelerate launch t.py").processes == 4
    assert job_in(project, "accelerate launch --num_processes 2 t.py").processes == 1
    assert job_in(project, "accelerate launch t.py", HF_HOME="/absent").processes is None


def test_a_snapshot_has_no_secret(project):
    project.write("c.yaml", "api_key: SECRET1\npassword: Zq7\n# token: SECRET2\nurl: https://u:SECRET3@h/\nlr: 1\n")
    project.write("d.yaml", "private_key: |\n  SECRET4\n  SECRET5\nlr: 2\n")
    project.write("e.env", "A=SECRET6"), project.write("key.json", '{"a": "SECRET7"}')
    first, second = snapshot(job_in(project, "python t.py c.yaml d.yaml --vars e.env --credentials key.json"))
    assert "SECRET" not in str((first, second)) and "Zq7" not in str(first)
    assert first.text.endswith("lr: 1\n") and second.values == (("private_key", "***"), ("lr", "2"))
