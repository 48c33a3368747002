"""The programs that are intercepted."""

from repro.launch import launchers
from repro.launch.launchers import Kind

_ROWS = [row for row in launchers.LAUNCHERS if row.kind not in (Kind.WRAPPER, Kind.SHELL)]
LAUNCHERS = tuple(name for row in _ROWS for name in row.programs)
# For those that launch only after a subcommand: the effect of any other use, and the subcommand.
SUBCOMMANDS = {name: (row.other_effect, *row.subcommand) for row in _ROWS if row.subcommand for name in row.programs}
# A trace records these under their effect, and does not carry them out.
RECORDED = {
    "download": (
        "wget",
        "curl",
        "aria2c",
        "git",
        "hf",
        "huggingface-cli",
        "modelscope",
        "aws",
        "gsutil",
        "hadoop",
        "hdfs",
    ),
    "unpack": ("tar", "unzip"),
    "install": ("pip", "pip3", "apt", "apt-get", "yum", "dnf", "module"),
    "remote": ("ssh", "scp", "rsync", "pdsh", "sbatch", "scancel", "kubectl"),
    "service": ("docker", "singularity", "apptainer", "wandb", "tensorboard", "tmux", "screen", "systemctl"),
    "kill": ("kill", "pkill", "killall"),
    "sleep": ("sleep",),
}

# They start a job where we cannot follow it.
HANDS_OVER = ("sbatch", "ssh", "pdsh", "docker", "singularity", "apptainer", "kubectl", "tmux", "screen")
# They start the program that follows their own options.
WRAPPERS = tuple(name for row in launchers.LAUNCHERS if row.kind is Kind.WRAPPER for name in row.programs)
# In a real run these must start the program itself, not something that passes it through.
TRACE_ONLY_WRAPPERS = ("sudo", "nsys", "ncu", "msprof", "py-spy", "strace")

SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")

# Their answers differ between machines and days.
VARYING = ("date", "hostname", "whoami", "id", "uname", "nproc", "shuf")

# A test run holds back those of their calls that would change the Hub or a bucket.
UPLOADERS = ("aws", "s5cmd", "s3cmd", "gsutil", "ossutil", "obsutil", "hf", "huggingface-cli", "modelscope")

# What a golden holds beside the launches, by the program or by its subcommand.
EFFECTS = {
    **dict.fromkeys(("source", "."), "sources"),
    **dict.fromkeys(("rm", "rmdir", "unlink", "shred"), "deletes"),
    **dict.fromkeys(("mv", "rsync", "scp"), "moves"),
    **dict.fromkeys(("wget", "curl", "aria2c", "gdown"), "downloads"),
}
_BY_SUBCOMMAND = (
    ("conda mamba micromamba pyenv", "activate deactivate", "activates"),
    ("module", "load add unload purge swap", "activates"),
    ("git", "clone fetch pull submodule", "downloads"),
    ("git", "clean", "deletes"),
    ("pip pip3 uv", "install sync", "downloads"),
    ("hf huggingface-cli modelscope", "download", "downloads"),
    ("hf huggingface-cli modelscope", "upload", "moves"),
    ("aws gsutil hadoop hdfs", "cp sync rsync mv -get -put -mv", "moves"),
    ("aws gsutil hadoop hdfs", "rm -rm -rmr", "deletes"),
)
EFFECTS_OF_SUBCOMMANDS = {
    (name, word): effect for names, words, effect in _BY_SUBCOMMAND for name in names.split() for word in words.split()
}
WITH_EFFECTS = (*EFFECTS, "find", *dict.fromkeys(name for name, _ in EFFECTS_OF_SUBCOMMANDS))
