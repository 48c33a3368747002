"""The known causes of a crash, each with the words in which it shows."""

from __future__ import annotations

from typing import NamedTuple


class Cause(NamedTuple):
    name: str
    code: str
    # In the first error. `sure` ones name the cause themselves, and `likely` ones only suggest it.
    sure: str
    likely: str
    told: str
    fix: str


_NEVER = r"(?!)"
_SMALLER = "lower the micro-batch or the sequence length, or use activation checkpointing or sharding"
# The first that fits counts.
CAUSES = (
    Cause(
        "locked-memory",
        "exception",
        _NEVER,
        r"ibv_\w+.{0,80}Cannot allocate memory",
        "InfiniBand cannot lock enough memory",
        "raise the memlock limit, with `ulimit -l unlimited` or `docker run --ulimit memlock=-1`",
    ),
    Cause(
        "pinned-memory",
        "host-memory",
        _NEVER,
        r"(?i)aclrtMallocHost|cudaHostAlloc|Failed to CUDA host alloc",
        "the host has no more memory to pin",
        "use fewer loader workers, set `pin_memory=False`, or offload less",
    ),
    Cause(
        "shared-memory-gone",
        "exception",
        _NEVER,
        r"attaching to shared memory segment /dev/shm.{0,120}No such file",
        "a rank cannot find another rank's segment in /dev/shm",
        "give the ranks of a node one /dev/shm; check that no clean-up, such as systemd's RemoveIPC, empties it",
    ),
    Cause(
        "device-memory",
        "device-memory",
        r"(CUDA|NPU|HIP)( error:|\]:)? out of memory|Out of memory error on (GPU|NPU)|CUDA_ERROR_OUT_OF_MEMORY"
        r"|Cuda failure [0-9 ]*'out of memory'|Failed to CUDA calloc",
        r"CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_ALLOC_FAILED|\bEL0004\b|\b207001\b",
        "the device's memory ran out",
        f"{_SMALLER}; check that no other process uses the device",
    ),
    Cause(
        "shared-memory",
        "shared-memory",
        r"(?i)(</torch_\w+>|/dev/shm|shared memory).{0,120}No space left|(creating|extend).{0,30} /dev/shm/nccl",
        r"Bus error|SIGBUS|insufficient shared memory",
        "/dev/shm is too small",
        "enlarge it with `docker run --shm-size` or `repro submit kubernetes --shared-memory`, or use fewer workers",
    ),
    Cause(
        "disk-full",
        "disk-full",
        r"No space left on device|Disk quota exceeded",
        r"PytorchStreamWriter failed writing|unexpected pos [0-9]+ vs [0-9]+|basic_ios::clear: iostream error",
        "the disk is full, or its quota is used up",
        "free some space, or keep fewer checkpoints. The file that was being written is not whole",
    ),
    Cause(
        "host-memory",
        "host-memory",
        r"\bMemoryError\b|ArrayMemoryError|DefaultCPUAllocator: (can't allocate|not enough)|oom[-_]kill event"
        r"|killed due to (the node running low on memory|memory pressure)",
        r"Cannot allocate memory|std::bad_alloc",
        "the host's memory ran out",
        "ask for more memory, or use fewer loader workers or ranks on a node",
    ),
    Cause(
        "port-taken",
        "exception",
        r"(?i)address already in use|EADDRINUSE|Failed to bind the IP port",
        r"\b(EJ0003|EI0019|EI0020)\b",
        "the port is taken",
        "choose another with --master_port, or for HCCL with HCCL_IF_BASE_PORT; or end the job that still holds it",
    ),
    Cause(
        "network-interface",
        "exception",
        r"Unable to find address for|no socket interface found",
        r"is neither AF_INET\(2\) nor AF_INET6",
        "the network interface that the job is told to use is not on this node",
        "set NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME or HCCL_SOCKET_IFNAME to one that `ip address` lists",
    ),
    Cause(
        "collective-timeout",
        "exception",
        r"Watchdog caught collective operation timeout|Timed out waiting [0-9]+ms for (recv|send)|EI0002",
        _NEVER,
        "a collective timed out, since another rank did not reach it",
        "run with a --stall-timeout below that timeout, which names the rank and shows its stack",
    ),
    Cause(
        "connect-timeout",
        "exception",
        r"EI0006|Getting socket times out|client socket has timed out|[0-9]+/[0-9]+ clients joined|RendezvousTimeout",
        r"store->get\(.*(Socket Timeout|wait timeout after)",
        "the ranks did not all connect in time",
        "check that every node has started and reaches the master. If Ascend starts slowly, raise HCCL_CONNECT_TIMEOUT",
    ),
    Cause(
        "old-driver",
        "exception",
        r"NVIDIA driver on your system is too old|driver version is insufficient for CUDA runtime",
        _NEVER,
        "the NVIDIA driver is too old for this build of the framework",
        "install a build for the driver's CUDA version, or upgrade the driver; `repro doctor` shows both",
    ),
    Cause(
        "cann-not-sourced",
        "import-error",
        _NEVER,
        r"lib(hccl|ascendcl|ascend_hal|acl_op_compiler)\.so: cannot open shared object",
        "CANN's environment is not set",
        "source its `set_env.sh` before the launch, and check that the Ascend driver is installed",
    ),
    Cause(
        "open-files",
        "exception",
        r"Too many open files",
        r"received 0 items of ancdata",
        "the process has too many open files",
        "raise `ulimit -n`; a batch from a loader's worker keeps a file open, so `clone()` those that you keep",
    ),
    Cause(
        "truncated-checkpoint",
        "exception",
        r"failed finding central directory|MetadataIncompleteBuffer|incomplete metadata, file not fully covered",
        r"PytorchStreamReader failed|pickle data was truncated|unexpected EOF, expected [0-9]+ more bytes",
        "a checkpoint is cut short or damaged",
        "resume from an earlier one, or copy it again",
    ),
)
LOST_WORKER = Cause(
    "lost-worker",
    "exception",
    _NEVER,
    r"DataLoader worker .* exited unexpectedly",
    "a DataLoader worker crashed or was killed",
    "with `num_workers=0` the fault shows in the rank itself. If it does not, check the memory and /dev/shm",
)
BY_NAME = {cause.name: cause for cause in CAUSES}
