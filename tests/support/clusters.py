"""Real schedulers, each in namespaces of its own: no outside network, and no process outlives it."""

import os
import subprocess
from pathlib import Path

from tests.support.project import finish, wait_until
from tests.support.tools import need, need_program, upstream

SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Enclosure:
    def __init__(self, folder, hosts, start_up):
        need(os.geteuid() == 0, "only root can start a cluster")
        for program in ("unshare", "nsenter", "ip"):
            need_program(program, SEARCH_PATH)
        self.folder = folder
        (folder / "hosts").write_text(hosts)
        script = f"""set -e
            hostname localhost; mount --bind hosts /etc/hosts; mount -t tmpfs none /run
            ip link set lo up; ip address add 127.0.0.2/8 dev lo
            {start_up}
            touch up; while :; do sleep 1000; done"""
        isolated = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-c", script]
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(isolated, cwd=folder, env={"PATH": SEARCH_PATH}, stdout=log, stderr=log)
        wait_until(lambda: (folder / "up").exists() or self._process.poll() is not None)
        need((folder / "up").exists(), f"the cluster's namespaces cannot be made: {(folder / 'log').read_text()}")
        self._first = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text().strip()
        self.env = {}

    def start(self, project, *argv, env=None):
        inside = ["nsenter", f"--target={self._first}", "--net", "--uts", "--pid", "--mount", "env", "-C", project.path]
        return project.start(*inside, *argv, env={**self.env, **(env or {})})

    def run(self, project, *argv, **details):
        return finish(self.start(project, *argv, **details), 240)

    def close(self):
        self._process.kill()
        self._process.wait()


def start_slurm(folder):
    """Two nodes, each with two GPUs and two NPUs that are null devices."""
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        need_program(program, SEARCH_PATH)
    nodes = [
        f"NodeName=n{n} NodeHostname=localhost NodeAddr=127.0.0.1 Port={6820 + n} CPUs=4 Gres=gpu:a100:2,npu:2"
        for n in (1, 2)
    ]
    settings = """ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmUser=root AuthInfo=socket=/run/munge.socket
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU GresTypes=gpu,npu
        SlurmdParameters=config_overrides CommunicationParameters=NoCtldInAddrAny,NoInAddrAny KillWait=10
        SchedulerParameters=batch_sched_delay=0,sched_interval=1 AuthType=auth/munge CredType=cred/munge
        StateSaveLocation=/run/state SlurmdSpoolDir=/run/%n SlurmdPidFile=/run/%n.pid
        SlurmctldPidFile=/run/control.pid"""
    partition = "PartitionName=main Nodes=n1,n2 Default=YES State=UP"
    (folder / "slurm.conf").write_text("\n".join([*settings.split(), *nodes, partition, ""]))
    (folder / "gres.conf").write_text("Name=gpu Type=a100 File=/run/card[0-1]\nName=npu File=/run/chip[0-1]\n")
    start_up = f"""export SLURM_CONF={folder}/slurm.conf
        mkdir /run/state /run/n1 /run/n2; mknod /run/card0 c 1 3; mknod /run/card1 c 1 5
        mknod /run/chip0 c 1 8; mknod /run/chip1 c 1 9
        (umask 077; head -c 128 /dev/urandom > /run/munge.key)
        munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \
            --log-file=/run/munge.log --seed-file=/run/munge.seed
        slurmctld -D -c & slurmd -D -N n1 & slurmd -D -N n2 &
        until [[ $(sinfo -h -t idle -o %D) == 2 ]]; do sleep 0.2; done"""
    cluster = Enclosure(folder, "127.0.0.1 localhost n1 n2\n::ffff:127.0.0.1 localhost\n", start_up)
    cluster.env = {"SLURM_CONF": folder / "slurm.conf"}
    return cluster


def start_kubernetes(folder):
    """An API server, which runs no pod."""
    programs = upstream("kubernetes") / "bin"
    (folder / "tokens.csv").write_text("for-tests,tester,1,system:masters\n")
    start_up = f"""PATH={programs}:$PATH; export KUBECONFIG={folder}/kubeconfig HOME={folder}
        openssl genrsa -out accounts.key 2048
        etcd --data-dir /run/etcd --log-level error &
        kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.2 \
            --endpoint-reconciler-type=none --cert-dir=/run/certs --token-auth-file=tokens.csv \
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
            --service-account-issuer=tests --service-cluster-ip-range=10.96.0.0/24 &
        kubectl config set-cluster tests --server=https://127.0.0.1:6443 --insecure-skip-tls-verify
        kubectl config set-credentials tests --token=for-tests
        kubectl config set-context tests --cluster=tests --user=tests; kubectl config use-context tests
        until kubectl get namespace default; do sleep 0.5; done"""
    cluster = Enclosure(folder, "127.0.0.1 localhost\n", start_up)
    cluster.env = {"KUBECONFIG": folder / "kubeconfig", "PATH": f"{programs}:{SEARCH_PATH}"}
    return cluster


def two_hosts(folder, names):
    """The network namespaces `pod0` and `pod1`, joined by a cable."""
    start_up = """ip netns add pod0; ip netns add pod1
        ip link add eth0 netns pod0 type veth peer name eth0 netns pod1
        for n in 0 1; do
            ip -n pod$n address add 10.9.0.1$n/24 dev eth0; ip -n pod$n link set eth0 up; ip -n pod$n link set lo up
        done"""
    lines = [f"{prefix}10.9.0.1{n} {name}" for n, name in enumerate(names) for prefix in ("", "::ffff:")]
    hosts = Enclosure(folder, "\n".join(["127.0.0.1 localhost", *lines, ""]), start_up)
    hosts.env = {"GLOO_SOCKET_IFNAME": "eth0"}
    return hosts
