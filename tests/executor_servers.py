"""A one-node Slurm behind SSH, and a Ray head.

They run in network and process namespaces of their own, so they listen on no interface but that loopback,
reach nothing outside, and all end with the one process that started them.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import command, eventually, write

_PATH = os.pathsep.join([os.path.dirname(sys.executable), "/usr/sbin", "/usr/bin", "/sbin", "/bin"])
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "sshd", "ssh-keygen", "ip", "unshare", "nsenter")
_SSH, _DASHBOARD = 22, 8265
_START = """
    set -e
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo  # With only 127.0.0.1, the resolver finds that there is no IPv4.
    mount -t tmpfs tmpfs /run
    mkdir /run/sshd /run/munge
    munged --force --key-file="$PWD/munge.key" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
    slurmctld -D &
    slurmd -D -N node &
    "$(command -v sshd)" -D -e -f "$PWD/sshd_config" &
    ray start --head --block --node-ip-address=127.0.0.1 --num-cpus=2 --object-store-memory=100000000 \\
        --temp-dir="$PWD/ray" --disable-usage-stats || echo "Ray has ended" &
    read -r _  # Until the tests end, however they do.
"""


def skip_unless_installed():
    missing = [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]
    missing += [name for name in ("dpdispatcher", "ray") if not find_spec(name)]
    if missing:
        pytest.skip(f"{', '.join(missing)} not installed: run .ci/install-executors")
    if os.geteuid() or command("unshare", "--net", "true", code=None).returncode:
        pytest.skip("Slurm and Ray run in namespaces of their own, which only root can make")


class Servers:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.key, self.jobs = self.folder / "client_key", self.folder / "jobs"
        self.token = os.urandom(16).hex()
        self.env = {
            "PATH": _PATH,
            "HOME": folder,
            "SLURM_CONF": f"{folder}/slurm.conf",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray to the loopback address.
        }

    def __enter__(self):
        self._configure()
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        with open(self.folder / "servers.log", "w") as log:
            self.process = subprocess.Popen(
                [*apart, "bash", "-c", _START],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._ready, 180)
        except BaseException:
            print((self.folder / "servers.log").read_text())
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.communicate()

    def _ready(self):
        log = (self.folder / "servers.log").read_text()
        assert self.process.poll() is None and "Ray has ended" not in log, "the servers did not start"
        return "Ray runtime started" in log and "idle" in self.slurm("sinfo", "-h", code=None)

    def host_key(self):
        return (self.folder / "host_key.pub").read_text()

    def slurm(self, *words, code=0):
        inside = ["nsenter", "--target", self.process.pid, "--net", "--mount"]
        return command(*inside, *words, env=self.env, code=code).stdout

    def _configure(self):
        folder = self.folder
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for key in (self.key, folder / "host_key"):
            command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        write(
            folder / "sshd_config",
            f"""
            ListenAddress 127.0.0.1:{_SSH}
            HostKey {folder}/host_key
            AuthorizedKeysFile {self.key}.pub
            AuthenticationMethods publickey
            StrictModes no
            PidFile none
            MaxStartups 100
            SetEnv SLURM_CONF={folder}/slurm.conf HOME={folder}
            Subsystem sftp internal-sftp
            """,
        )
        write(
            folder / "slurm.conf",
            f"""
            ClusterName=test
            SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
            SlurmUser=root
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            SlurmdParameters=config_overrides
            MailProg=/bin/true
            NodeName=node NodeAddr=127.0.0.1 CPUs=16
            PartitionName=short Nodes=node Default=YES
            """,
        )

    def _socket_inside(self):
        """A thread that enters the namespace stays there, so each socket gets a new one."""

        def make():
            with open(f"/proc/{self.process.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    @contextmanager
    def listening(self, port=0):
        """One port of 127.0.0.1 leads to both servers, since pods can reach so few."""

        def accept():
            with suppress(OSError):
                while True:
                    threading.Thread(target=self._relay, args=[listener.accept()[0]], daemon=True).start()

        with socket.create_server(("127.0.0.1", port)) as listener:
            threading.Thread(target=accept, daemon=True).start()
            try:
                yield listener.getsockname()[1]
            finally:
                listener.shutdown(socket.SHUT_RDWR)

    def _relay(self, client):
        with suppress(OSError), client, self._socket_inside() as server:
            is_ssh = client.recv(4, socket.MSG_PEEK | socket.MSG_WAITALL) == b"SSH-"
            server.connect(("127.0.0.1", _SSH if is_ssh else _DASHBOARD))
            answers = threading.Thread(target=_copy, args=[server, client], daemon=True)
            answers.start()
            _copy(client, server)
            answers.join()


def _copy(source, target):
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
