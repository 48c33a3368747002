import resource

import pytest

from tests.support.project import PLAIN_CONFIG, RECORDER, assert_refused, step, succeeded

SEVERAL_NODES = {
    "MPI_NODE_NUM": "2",
    "PADDLE_TRAINER_ID": "1",
    "PADDLE_TRAINER_ENDPOINTS": "a:1,b:1",
    "PADDLE_CURRENT_ENDPOINT": "b:1",
}
OFFLINE = ("pglbox", "--dependency-url", "none")


def config_with(lines):
    key = lines.partition(":")[0]
    return (
        "".join(line for line in PLAIN_CONFIG.splitlines(keepends=True) if not line.startswith(f"{key}:"))
        + lines
        + "\n"
    )


def env_of(project, config, *args, **details):
    project.config(config)
    return project.launch("pglbox", *args, **details)["env"]


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN_CONFIG.replace("\n", "\r\n"),
        "\ufeff" + PLAIN_CONFIG,
        PLAIN_CONFIG.replace('"', "'"),
        PLAIN_CONFIG.replace("False", "false"),
        PLAIN_CONFIG.replace("False", '"FALSE"'),
        config_with("graph_data_hdfs_path: null"),
        config_with("gpus:\n  - 0\n  - 1"),
        config_with('gpus: "0, 1"'),
        config_with('num_part: "10"'),
        config_with("num_gpus: 2"),
        config_with("sharding: False"),
    ],
    ids=[
        "crlf",
        "bom",
        "single-quotes",
        "lower-case",
        "quoted-switch",
        "null",
        "block-list",
        "text-list",
        "quoted-number",
        "num_gpus",
        "sharding-off",
    ],
)
def test_a_config_as_people_save_it_gives_the_clean_plan(project, saved):
    plans = []
    for text in (PLAIN_CONFIG, saved):
        project.config(text)
        plans.append({**project.plan("pglbox"), "warnings": []})
        # The plan also lists the config's own keys.
        del plans[-1]["steps"][[step["kind"] for step in plans[-1]["steps"]].index("launch")]["configs"]
    assert plans[0] == plans[1]


@pytest.mark.parametrize(
    ("lines", "name", "ours", "originals"),
    [
        ("sharding: False", "FLAGS_enable_adjust_op_order", None, "2"),
        ("sharding:\n  sharding_degree: 2", "FLAGS_enable_adjust_op_order", "2", None),
        ("sage_mode: true", "FLAGS_graph_embedding_split_infer_mode", "false", "true"),
        ("sage_mode: True\ninfer_sage_mode: False", "FLAGS_enable_exit_when_partial_worker", "true", "false"),
        ('num_part: "1000"', "FLAGS_graph_get_neighbor_id", "false", "true"),
        ("gpus:\n  - 3", "FLAGS_selected_gpus", "3", ""),
        ("pretrained_model: ernie-110B", "LLM_MODELING", None, "true"),
        ("pretrained_model: ernie-11.5B", "LLM_MODELING", None, "true"),
        ("graph_data_local_path: ./notraid01", "FLAGS_rocksdb_path", None, "/raid0/database"),
    ],
)
def test_what_grep_misreads_is_fixed_and_reported(project, lines, name, ours, originals):
    assert env_of(project, config_with(lines), env=SEVERAL_NODES).get(name) == ours
    assert env_of(project, config_with(lines), "--yaml-reader", "grep", env=SEVERAL_NODES).get(name) == originals
    (warning,) = project.plan("pglbox", env=SEVERAL_NODES)["warnings"]
    assert f"config.yaml: {lines.partition(':')[0]}" in warning


def test_the_warning_gives_both_values(project):
    project.config(config_with("graph_data_hdfs_path: null"))
    stderr = succeeded(project.repro("pglbox", "--dry-run")).stderr
    assert "graph_data_hdfs_path is '', but the original script's grep reads 'null'" in stderr


def test_a_missing_num_part_is_reported(project):
    project.config(PLAIN_CONFIG.replace("num_part: 10\n", ""))
    assert "num_part is not set" in project.plan("pglbox")["warnings"][0]


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("a: 1\nfs_ugi: me,hunter22: x\n", ["config.yaml:2:", "mapping values are not allowed"]),
        ("a:\n\tb: 1\n", ["config.yaml:2:", "tabs"]),
        ("a: 1\ngpus: [0, 1\nb: 2\n", ["config.yaml:3:", "from line 2"]),
        ("a: 1\nb: \x07\n", ["config.yaml:2:", "control character"]),
        (b"a: 1\n# \xd6\xd0\n", ["config.yaml:2:", "UTF-8"]),
        ("start: 2023-13-45\n", ["config.yaml", "quote it"]),
        ("", ["key: value"]),
        ("a: " + "[" * 60 + "]" * 60, ["50 levels"]),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)), ["aliases"]),
        ("#" * 2**21, ["over the limit"]),
        (config_with("num_part: many"), ["num_part must be a whole number"]),
        (config_with("sage_mode: maybe"), ["sage_mode must be True or False"]),
        (config_with("gpus: [a]"), ["gpus must be a list"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_broken_config_names_file_line_and_cause(project, content, phrases):
    project.config(content)
    done = project.repro("pglbox", "--dry-run")
    assert_refused(done, *phrases)
    assert "hunter22" not in done.stderr


@pytest.mark.parametrize("args", [("--edges-split-mode", "fennel"), ("--env", "FLAGS_graph_edges_split_mode=fennel")])
def test_the_fennel_branch_can_be_reached(project, args):
    env = env_of(project, PLAIN_CONFIG, *args, env=SEVERAL_NODES)
    assert (env["FLAGS_enable_sparse_inner_gather"], env["FLAGS_query_dest_rank_by_multi_node"]) == ("false", "true")


def test_the_pserver_port_reaches_the_trainer(project):
    assert env_of(project, PLAIN_CONFIG, "--pserver-port", "4000")["PADDLE_PSERVERS_IP_PORT_LIST"] == "127.0.0.1:4000"


def test_library_paths_are_sound(project):
    env = env_of(project, PLAIN_CONFIG)
    assert "LD_PRELOAD" not in env
    assert env["LD_LIBRARY_PATH"] == f"{project.path}/dependency/cpython-3.10.0/lib"
    jemalloc = project.write("dependency/libjemalloc.so")
    assert env_of(project, PLAIN_CONFIG)["LD_PRELOAD"] == str(jemalloc)


def test_the_downloaded_tools_come_first(project):
    env = env_of(project, PLAIN_CONFIG)
    tools = f"{project.path}/dependency"
    assert env["PATH"] == f"{tools}/cpython-3.10.0/bin:{tools}/hadoop-client/hadoop/bin:{project.env['PATH']}"
    assert (env["PYTHONHOME"], env["PYTHONPATH"]) == (None, None)


def test_visible_gpus_win_over_a_longer_list(project):
    env = env_of(project, config_with("gpus: [0, 1, 2, 3]"), env={"CUDA_VISIBLE_DEVICES": "6,7"})
    assert env["FLAGS_selected_gpus"] == "0,1"


def test_trainer_overrides_reach_the_exports(project):
    assert env_of(project, PLAIN_CONFIG, "--", "-o", "sage_mode=1")["FLAGS_enable_exit_when_partial_worker"] == "true"


def test_runs_from_another_directory_with_the_trainers_status(project):
    reports = RECORDER + "import resource; print(resource.getrlimit(resource.RLIMIT_CORE)[0]); sys.exit(7)"
    project.checkout("pglbox", reports)
    project.write("data/mine")
    hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]

    def no_core_files():
        resource.setrlimit(resource.RLIMIT_CORE, (0, hard_limit))

    done = project.repro(*OFFLINE, "--workdir", "work", cwd=project.home, preexec_fn=no_core_files)
    assert done.returncode == 7
    assert done.stdout.splitlines()[-3:] == [
        f"{project.bin}/python",
        str(hard_limit),
        "Something failed in cluster_train_and_infer.py",
    ]
    assert (project.path / "log/trainer.0.log").read_text() == f"{hard_limit}\n"
    assert project.recorded_call()["cwd"] == str(project.path)


def test_only_a_bare_call_outside_a_job_falls_back_to_the_built_in_graph(project):
    plan = project.plan("pglbox")
    assert "repro.smoke.pglbox" in step(plan, "launch")["argv"]
    for args, env in [
        (["--workdir", "."], {}),
        (["--log-dir", "x"], {}),
        ([], {"SLURM_JOB_ID": "1"}),
        ([], SEVERAL_NODES),
    ]:
        assert_refused(project.repro("pglbox", *args, env=env), "--workdir", "--smoke")
    project.config(PLAIN_CONFIG)
    assert_refused(project.repro("pglbox"), "--workdir", "--smoke")


def test_the_log_folder_is_made_by_the_path_that_the_log_has(project):
    project.config(PLAIN_CONFIG)
    plan = project.plan("pglbox", "--log-dir", "new/../logs")
    assert step(plan, "launch")["log"] == step(plan, "mkdir")["path"] + "/trainer.0.log"


def test_too_few_devices_are_reported(project):
    project.checkout("pglbox", config=PLAIN_CONFIG.replace("[0, 1]", "[0, 99]"))
    project.write("data/mine")
    done = project.repro("check", "pglbox", "--dependency-url", "none")
    assert_refused(done, "too-few-devices", "FLAGS_selected_gpus names GPU 99")
