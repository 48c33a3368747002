import statistics

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.smoke import Smoke, losses_of
from tests.support.tools import shared_folder

pytestmark = pytest.mark.cpu
BIG = 2**64 - 100
CONFIG = """\
graph_data_local_path: ./graph
etype2files: "u2t:edges.txt"
ntype2files: "u:nodes.txt,t:nodes.txt"
meta_path: "u2t-t2u;t2u-u2t"
num_part: 1
symmetry: True
slots: ["1"]
batch_size: 80000
emb_size: 8
dense_lr: 1e-2
working_root: ./real_output
"""
NODES = "".join(f"u\t{n}\t1:{n % 4}\nt\t{BIG + n}\n" for n in range(1, 41))
EDGES = "".join(f"{n}\t{BIG + (n + 4 * step - 1) % 40 + 1}\n" for n in range(1, 41) for step in range(4))


@pytest.fixture
def smoke(project, next_port):
    return Smoke(project, "pglbox", next_port)


def own_graph(project, config=CONFIG, edges=EDGES, nodes=NODES):
    project.write("graph/nodes.txt", nodes), project.write("graph/edges.txt", edges)
    return "--config-file", project.write("my.yaml", config)


def embeddings(smoke):
    lines = (smoke.folder / "working_root/embedding/part-00000").read_text().splitlines()
    return {int(node): list(map(float, vector.split())) for node, vector in (line.split("\t") for line in lines)}


def share_with_a_like_neighbour(vectors, groups):
    import numpy as np

    ids, matrix = list(vectors), np.array(list(vectors.values()))
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    nearest = (matrix @ matrix.T - 2 * np.eye(len(ids))).argmax(1)
    return statistics.mean(node % groups == ids[other] % groups for node, other in zip(ids, nearest, strict=True))


def test_a_bare_call_trains_the_built_in_graph_and_says_so_first_and_last(project, smoke):
    lines = succeeded(project.repro("pglbox")).stdout.splitlines()
    assert "built-in demo graph" in lines[0]
    assert lines[-2].endswith(" - INFO - Run Success, Exit.")
    assert "built-in demo graph" in lines[-1]
    assert share_with_a_like_neighbour(embeddings(smoke), 8) > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "loss_type: hinge",
        "loss_type: sigmoid\nsparse_lr: 0.2",
        "sage_mode: True",
        "sage_mode: True\nsage_layer_type: TransformerConv\nsamples: [3, 2]\nsage_act: relu",
        "sage_mode: True\nsage_layer_type: GraphSAGEMax",
    ],
)
def test_a_users_own_graph_trains(project, smoke, settings):
    losses = smoke.losses(*own_graph(project, f"{CONFIG}{settings}\n"))
    assert statistics.mean(losses[-10:]) < 0.7 * losses[0]
    vectors = embeddings(smoke)
    assert sorted(vectors) == [*range(1, 41), *range(BIG + 1, BIG + 41)]
    assert {len(vector) for vector in vectors.values()} == {8}
    assert share_with_a_like_neighbour(vectors, 4) > 0.9
    assert not (project.path / "real_output").exists()


def test_sage_mode_takes_a_nodes_vector_from_its_neighbours(project, smoke):
    config = CONFIG.replace('["1"]', "[]") + "need_train: False\nsage_alpha: 0\n"
    args = own_graph(project, config, edges="1\t2\n", nodes="u\t1\nt\t2\n")
    succeeded(smoke.run(*args))
    own = embeddings(smoke)
    succeeded(smoke.run(*args, "--", "-o", "sage_mode=1"))
    assert own[1] != own[2]
    assert embeddings(smoke) == {1: pytest.approx(own[2], rel=1e-4), 2: pytest.approx(own[1], rel=1e-4)}


def test_files_as_people_save_them_train_alike(project, smoke):
    clean = smoke.losses(*own_graph(project))
    saved = [
        "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
        for text in (CONFIG.replace("True", "true"), EDGES.replace("\t", " "), NODES)
    ]
    assert smoke.losses(*own_graph(project, *saved)) == clean


@pytest.mark.parametrize(
    ("changed", "phrases"),
    [
        ({"edges": "src\tdst\n" + EDGES}, ["edges.txt:1", "no header"]),
        ({"edges": "1\t2\n0\t3\n"}, ["edges.txt:2", "from 1 to"]),
        ({"edges": "1,2\n"}, ["edges.txt:1", "src<TAB>dst"]),
        ({"edges": ""}, ["too few pairs"]),
        ({"edges": "1" * (65 << 20)}, ["over a smoke run's 64"]),
        ({"config": CONFIG.replace("True", "False")}, ["meta_path names the edge type 't2u'"]),
        ({"config": CONFIG.replace("./graph", "./absent")}, ["absent does not exist"]),
        ({"config": CONFIG.replace("u2t-t2u", "u2t-u2t")}, ["u2t cannot follow u2t"]),
        ({"config": CONFIG + "walk_len: long\n"}, ["walk_len must be a whole number"]),
        ({"config": CONFIG + "loss_type: other\n"}, ["one of nce, hinge, sigmoid"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_broken_graph_names_its_cause(project, smoke, changed, phrases):
    assert_refused(smoke.run(*own_graph(project, **changed)), *phrases)


def test_a_public_config_trains_a_small_graph(project, smoke):
    config = (shared_folder() / "cases/pglbox-configs/PGL/user_configs/lightgcn_en.yaml").read_text()
    project.write("graph/u2t/part-00000", EDGES), project.write("graph/node_types/part-00000", NODES)
    done = succeeded(smoke.run("--config-file", project.write("my.yaml", config.replace('"/pglbox/data"', "graph"))))
    losses = losses_of("pglbox", done.stdout)
    assert statistics.mean(losses[-10:]) < 0.7 * losses[0]
