import random
import ssl
import sys
import tarfile

import pytest
import trustme

from tests.support.archive_server import archive, serving
from tests.support.project import PLAIN_CONFIG, assert_refused, finish, succeeded

EDGES = random.Random(0).randbytes(300_000)
GRAPH = archive({"data/edges/part-00000": EDGES})


@pytest.fixture
def server(project):
    project.checkout("pglbox")
    with serving() as server:
        server.files["/data.tar.gz"] = GRAPH
        yield server


def arguments(server, name="data.tar.gz"):
    return "pglbox", "--dependency-url", "none", "--data-url", f"{server.url}/{name}"


def edges(project, folder="data"):
    return (project.path / folder / "edges/part-00000").read_bytes()


def test_both_archives_arrive_and_the_downloaded_python_trains(project, server):
    python = f"#!{sys.executable}\nprint('the downloaded python')".encode()
    server.files["/tools.tar.gz"] = archive(
        {
            "dependency/cpython-3.10.0/bin/python3": python,
            "dependency/cpython-3.10.0/bin/python": (tarfile.SYMTYPE, "python3"),
        }
    )
    done = succeeded(project.repro(*arguments(server), "--dependency-url", f"{server.url}/tools.tar.gz"))
    assert done.stdout.endswith("the downloaded python\n")
    assert "downloading data.tar.gz: 0.3 of 0.3 MB (100%)" in done.stderr
    assert edges(project) == EDGES


def test_the_graph_and_its_marker_go_where_the_config_says(project, server):
    project.config(PLAIN_CONFIG.replace("./data/", "./gdata/"))
    succeeded(project.repro(*arguments(server)))
    assert edges(project, "gdata") == EDGES
    assert (project.path / "gdata/download.done").exists()
    assert not (project.path / "data").exists()


def test_an_archive_is_fetched_once(project, server):
    succeeded(project.repro(*arguments(server)))
    assert "unpacking" not in succeeded(project.repro(*arguments(server))).stderr
    project.config(PLAIN_CONFIG.replace("./data/", "./other/"))
    succeeded(project.repro(*arguments(server)))
    assert (len(server.requests), edges(project, "other")) == (1, EDGES)


def test_nodes_that_share_a_folder_download_once(project, server):
    for process in [project.start_repro(*arguments(server)) for _ in range(3)]:
        succeeded(finish(process))
    assert (len(server.requests), edges(project)) == (1, EDGES)


def break_off(project, server):
    server.break_at = 100_000
    assert_refused(project.repro(*arguments(server)), "Run again to resume")
    server.break_at = None


def test_a_broken_download_starts_no_trainer_and_resumes(project, server):
    break_off(project, server)
    assert not project.recorded_call()
    succeeded(project.repro(*arguments(server)))
    assert server.requests[-1][1]["Range"] == "bytes=100000-"
    assert edges(project) == EDGES


@pytest.mark.parametrize("cause", ["no ranges", "file changed"])
def test_a_download_that_cannot_resume_starts_again(project, server, cause):
    break_off(project, server)
    content = EDGES if cause == "no ranges" else EDGES[::-1]
    server.ranges, server.files["/data.tar.gz"] = cause != "no ranges", archive({"data/edges/part-00000": content})
    succeeded(project.repro(*arguments(server)))
    assert edges(project) == content


def test_a_missing_file_is_named(project, server):
    assert_refused(project.repro(*arguments(server, "absent.tar.gz")), "absent.tar.gz", "404")
    assert not project.recorded_call()


@pytest.mark.parametrize(
    "damaged", [b"<html>log in</html>", GRAPH[:-20_000], GRAPH[:-8] + bytes(8)], ids=["page", "cut", "checksum"]
)
def test_a_damaged_archive_is_not_kept(project, server, damaged):
    server.files["/data.tar.gz"] = damaged
    assert_refused(project.repro(*arguments(server)), "damaged")
    server.files["/data.tar.gz"] = GRAPH
    succeeded(project.repro(*arguments(server)))


def test_tls_is_verified(project, server):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trusted = {"SSL_CERT_FILE": project.write("ca.pem", authority.cert_pem.bytes())}
    with serving(context) as secure:
        secure.files = {"/data.tar.gz": GRAPH, "/downgrade": f"{server.url}/data.tar.gz"}
        assert_refused(project.repro(*arguments(secure)), "does not verify", "SSL_CERT_FILE")
        assert_refused(project.repro(*arguments(secure, "downgrade"), env=trusted), "without TLS")
        succeeded(project.repro(*arguments(secure), env=trusted))


def test_a_password_in_the_url_is_sent_but_not_shown(project, server):
    server.url = server.url.replace("//", "//me:hunter22@")
    done = project.repro(*arguments(server, "absent"))
    assert server.requests[0][1]["Authorization"] == "Basic bWU6aHVudGVyMjI="
    assert "me:***@" in done.stderr
    assert "hunter22" not in done.stderr


def test_a_local_archive_serves_an_offline_cluster(project, server):
    succeeded(project.repro(*arguments(server), "--data-url", project.write("copy.tar.gz", GRAPH)))
    assert "unpacking" not in succeeded(project.repro(*arguments(server), "--data-url", "copy.tar.gz")).stderr
    assert edges(project) == EDGES


@pytest.mark.parametrize(
    "members",
    [
        {"../escaped": b"x"},
        {"data/../../../escaped": b"x"},
        {"HOME/escaped": b"x"},
        {"data/link": (tarfile.SYMTYPE, "HOME")},
        {"data/link": (tarfile.SYMTYPE, "../models")},
        {"data/link": (tarfile.SYMTYPE, "HOME"), "data/link/escaped": b"x"},
        {"data/here": (tarfile.SYMTYPE, "."), "data/link": (tarfile.SYMTYPE, "here/..")},
        {"data": (tarfile.SYMTYPE, "HOME")},
        {"data/link": (tarfile.LNKTYPE, "../../models/graph/config.yaml")},
        {"data/disk": (tarfile.BLKTYPE, "")},
    ],
    ids=str,
)
def test_a_member_that_leaves_the_folder_is_refused(project, server, members):
    def at_home(value):
        return value if isinstance(value, bytes) else (value[0], value[1].replace("HOME", str(project.home)))

    server.files["/data.tar.gz"] = archive(
        {name.replace("HOME", str(project.home)): at_home(value) for name, value in members.items()}
    )
    assert_refused(project.repro(*arguments(server)), "its member", "Nothing was unpacked")
    assert not list(project.home.rglob("escaped"))
    assert not (project.path / "data").exists()


def test_the_users_own_graph_is_used_as_it_is(project, server):
    project.write("data/edges/part-00000", "mine")
    assert "--overwrite-data" in succeeded(project.repro(*arguments(server))).stderr
    assert (edges(project), server.requests) == (b"mine", [])
    assert (project.path / "data/download.done").exists()
    succeeded(project.repro(*arguments(server), "--overwrite-data"))
    assert edges(project) == EDGES


def test_another_url_replaces_our_folder_unless_the_user_added_to_it(project, server):
    server.files["/second"] = archive({"data/edges/part-00000": b"second"})
    succeeded(project.repro(*arguments(server)))
    succeeded(project.repro(*arguments(server, "second")))
    assert edges(project) == b"second"
    notes = project.write("data/edges/notes.txt")
    assert_refused(project.repro(*arguments(server)), "data/edges", "--overwrite-data")
    assert notes.exists()


def test_a_failed_overwrite_loses_nothing(project, server):
    project.write("data/edges/part-00000", "mine")
    server.files["/data.tar.gz"] = GRAPH[:-20_000]
    assert_refused(project.repro(*arguments(server), "--overwrite-data"), "damaged")
    assert edges(project) == b"mine"


def test_the_checkout_is_never_replaced(project, server):
    project.config(PLAIN_CONFIG.replace("./data/", "."))
    assert_refused(project.repro(*arguments(server), "--overwrite-data"), "refusing to replace")


def test_a_server_that_asks_for_a_pause_is_asked_again(project, server):
    server.refusals = [429, 429]
    succeeded(project.repro(*arguments(server)))
    assert (len(server.requests), edges(project)) == (3, EDGES)
