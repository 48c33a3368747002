"""The programs that are intercepted. stub.sh refines those whose subcommand decides, such as `ray job submit`."""

LAUNCHERS = (
    *("python", "python2", "python3", *(f"python3.{minor}" for minor in range(8, 15))),
    *("torchrun", "deepspeed", "accelerate", "fleetrun", "swift", "megatron", "llamafactory-cli"),
    *("mpirun", "mpiexec", "horovodrun", "msrun", "srun", "ray"),
    *("uv", "poetry", "pixi", "conda", "mamba", "micromamba"),
)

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

# They start the program that follows their own options.
WRAPPERS = ("nohup", "env", "exec", "command", "time", "timeout", "nice", "setsid", "stdbuf", "numactl", "taskset")

# In a real run these must start the program itself, not something that passes it through.
TRACE_ONLY_WRAPPERS = ("sudo", "nsys", "ncu", "msprof", "py-spy", "strace")

# Their answers differ between machines and days.
VARYING = ("date", "hostname", "whoami", "id", "uname", "nproc", "shuf")
