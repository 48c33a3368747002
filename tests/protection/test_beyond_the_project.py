"""A test run leaves caches, shared memory, other processes and remote stores alone."""

import http.server
import subprocess
import sys
import threading

import pytest

from repro.run.upload_call import is_upload
from tests.support.project import assert_refused, succeeded
from tests.support.protection import LANDLOCK, UNSHARE, at_level, refusing
from tests.support.runs import shown
from tests.support.tools import need_package, need_sandbox
from tests.support.trainers import PYTHON

LOSSES = "for step in range(1, 4): print('step', step, 'loss', 1 / step)\n"
SMOKE = ("run", "--smoke")


@pytest.mark.parametrize("level", ["overlay", "landlock"])
def test_only_the_named_caches_are_open(project, level):
    own = [".cache/chat/model.pt", "hf/runs/model.pt", "hf/datasets/a/map.arrow", "torch/model.pt", "big/model.pt"]
    cached = ["hf/hub/file", "torch/hub/file", ".cache/torch_extensions/file", ".triton/file"]
    for name in own:
        project.write(f"../{name}", "precious")
    writing = "try: open(os.path.expanduser('~/' + name), 'w').write('new')\n  except OSError: pass"
    project.write("train.py", f"import os\n{LOSSES}for name in {own + cached}:\n  {writing}")
    places = {"HF_HOME": "hf", "TORCH_HOME": "torch", "TRANSFORMERS_CACHE": "big"}
    environ = {name: project.home / folder for name, folder in places.items()}
    succeeded(project.repro(*SMOKE, *PYTHON, env=environ, **at_level(level)))
    assert [(project.home / name).read_text() for name in own + cached] == ["precious"] * 5 + ["new"] * 4


def test_what_a_run_reads_in_a_cache_is_its_data(project):
    project.write("../.cache/chat/split.json", "[1]")
    project.write("../.cache/huggingface/token", "made-up")
    reading = "for name in ('chat/split.json', 'huggingface/token'): open(os.path.expanduser('~/.cache/' + name))"
    project.write("train.py", f"import os\n{reading}")
    succeeded(project.repro("run", *PYTHON))
    assert [name.rpartition("/")[2] for name in shown(project)["observed"]] == ["split.json"]


@pytest.mark.parametrize("level", ["overlay", "landlock"])
def test_inductors_cache_is_shared_between_the_runs(project, level):
    (project.home / "tmp").mkdir()
    place = "os.path.join(tempfile.gettempdir(), 'torchinductor_' + getpass.getuser(), 'kernel')"
    source = f"import getpass, os, tempfile\npath = {place}\nprint('warm', os.path.exists(path))\nopen(path, 'w')\n"
    project.write("train.py", source + LOSSES)
    told = succeeded(project.repro("verify", *PYTHON, env={"TMPDIR": project.home / "tmp"}, **at_level(level))).stderr
    assert [line for line in told.splitlines() if line.startswith("warm")] == ["warm False", "warm True"]


@pytest.mark.parametrize("level", ["overlay", "landlock"])
def test_shared_memory_works_and_its_files_stay(project, level):
    need_sandbox("namespaces")
    project.write("train.py", f"import multiprocessing\nmultiprocessing.Lock()\n{LOSSES}")
    project.write("train.sh", f"set -e; {sys.executable} train.py; rm /dev/shm/staged")
    run = f"echo data >/dev/shm/staged && {sys.executable} -m repro run --smoke train.sh >&2 && cat /dev/shm/staged"
    command = ["unshare", "-Urm", "bash", "-c", f"mount -t tmpfs t /dev/shm && {run}"]
    done = succeeded(project.run(*command, env={"REPRO_PROTECTION": level}))
    assert done.stdout == "data\n"
    assert ("cannot hold back a program's write" in done.stderr) == (level == "landlock")


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("absent", [(), (UNSHARE,), (LANDLOCK,)], ids=["overlay", "landlock", "older-kernel"])
def test_no_outside_process_is_signalled(project, bystander, absent):
    need_sandbox("namespaces")
    killing = f"try: os.kill({bystander.pid}, 9)\nexcept OSError: pass\n"
    project.write("train.py", f"import os\n{killing}{LOSSES}")
    own = "sleep 300 & kill $!; wait $!; echo own $?"
    project.write("train.sh", f"kill {bystander.pid}; /bin/kill {bystander.pid}; {own}; {sys.executable} train.py")
    done = succeeded(project.repro(*SMOKE, "train.sh", preexec_fn=refusing(*absent)))
    assert bystander.poll() is None and "own 143" in done.stderr and "cannot hold back a signal" not in done.stderr


def test_a_kernel_that_cannot_confine_signals_is_named(project):
    project.write("train.py", LOSSES)
    done = project.repro(*SMOKE, *PYTHON, "--output_dir=o", **at_level("partial"))
    assert_refused(done, "cannot hold back a signal", status=0)


@pytest.fixture
def server():
    """Stand in for the Hub and for S3 on loopback, and list the methods of the requests."""
    methods = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            methods.append(self.command)
            self.send_response(200)
            self.send_header("Content-Length", "15")
            self.end_headers()
            self.wfile.write(b'{"id": "me/it"}')

        do_GET = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}", methods
        listening.shutdown()


@pytest.mark.parametrize("probe", ["full", "off"])
def test_uploads_are_held_back_and_downloads_work(project, server, probe):
    need_package("huggingface_hub")
    need_package("boto3")
    url, methods = server
    source = f"""
import io, boto3, huggingface_hub as hub
print("read", hub.model_info("me/it").id)
print("made", hub.create_repo("me/it", exist_ok=True).repo_id)
hub.upload_folder(folder_path=".", repo_id="me/it", run_as_future=True).result().commit_url
hub.HfApi().upload_file(path_or_fileobj=b"x", path_in_repo="x", repo_id="me/it")
s3 = boto3.client("s3", endpoint_url="{url}", aws_access_key_id="a", aws_secret_access_key="b")
print("got", len(s3.get_object(Bucket="b", Key="data")["Body"].read()))
s3.upload_fileobj(io.BytesIO(bytes(9 << 20)), "b", "model.pt")
s3.delete_object(Bucket="b", Key="old.pt")
"""
    project.write("train.py", source + LOSSES)
    environ = {"HF_ENDPOINT": url, "HF_HUB_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    done = project.repro(*SMOKE, f"--probe={probe}", *PYTHON, "--output_dir=out", env=environ)
    assert_refused(done, "read me/it", "made me/it", "got 15", "held back: create_repo", "s3://b/model.pt", status=0)
    assert set(methods) == {"GET"}


def test_an_uploading_program_is_held_back_in_a_script_and_in_its_trainer(project):
    project.program("aws", "import sys; print('really', sys.argv[3])")
    project.write("train.py", f"import os\nos.system('aws s3 sync trainer s3://b')\n{LOSSES}")
    calls = "aws s3 cp s3://b/data .; ../bin/aws s3 cp script s3://b"
    project.write("train.sh", f"set -e; {calls}; {sys.executable} train.py --output_dir out")
    told = succeeded(project.repro(*SMOKE, "train.sh")).stderr
    assert [line for line in told.splitlines() if line.startswith("really")] == ["really s3://b/data"]
    assert "aws s3 cp script s3://b, aws s3 sync trainer s3://b" in told
    assert succeeded(project.repro("run", "train.sh")).stdout.count("really") == 3


@pytest.mark.parametrize(
    ("call", "uploads"),
    [
        ("aws s3 cp out s3://b --acl private", True),
        ("aws --profile me s3 sync --delete out s3://b", True),
        ("aws s3 rm --recursive s3://b/old", True),
        ("aws s3 mv s3://b/a .", True),
        ("aws s3api put-object --bucket b", True),
        ("gsutil -m cp -r out gs://b", True),
        ("hf upload me/it out", True),
        ("huggingface-cli repo create it", True),
        ("aws s3 cp --region x s3://b/data . --exclude *.tmp", False),
        ("aws s3 cp s3://b/data - --quiet", False),
        ("aws s3 ls s3://b", False),
        ("aws s3api get-object --bucket b out", False),
        ("hf download upload-studies/it", False),
        ("hf auth whoami", False),
    ],
)
def test_which_calls_are_uploads(call, uploads):
    program, *arguments = call.split()
    assert is_upload(program, arguments) == uploads
