"""Slurm, PBS, LSF and other batch schedulers, through dpdispatcher."""

from __future__ import annotations

import codecs
import logging
import os
import shlex
import shutil
import sys
import tarfile
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from typing import Any, Iterator, Mapping

from .api import FatalError, context
from .executor import Executor, Job, JobLost, library

_CREDENTIALS = {"password": "SSH_PASSWORD", "passphrase": "SSH_PASSPHRASE", "totp_secret": "SSH_TOTP_SECRET"}
_ARCHIVE, _ID, _LOG = "step.tar", "job-id", "log"
_CANCEL_WAIT = 15  # Seconds, of the 30 that a stopped step has.


class Dispatcher(Executor):
    """Runs an op as a batch job: over SSH to `host`, or without one on the machine that runs the step.

    Each job gets a folder under `folder`, which the compute nodes must see. `key_file` is the mount path of a
    Secret, or a file. `host_key` is the host's public key, needed unless ~/.ssh/known_hosts has it.
    `resources` and `ssh` are dpdispatcher's `resources` and `remote_profile`.
    """

    requirements = ("dpdispatcher>=1.1",)

    def __init__(
        self,
        host: str | None = None,
        *,
        folder: str,
        scheduler: str = "Slurm",
        queue: str = "",
        resources: Mapping[str, Any] | None = None,
        user: str | None = None,
        port: int = 22,
        key_file: str | None = None,
        host_key: str | None = None,
        ssh: Mapping[str, Any] | None = None,
        python: str = "python3",
        poll: float = 30,
    ) -> None:
        for name in _CREDENTIALS.keys() & (ssh or {}).keys():
            raise ValueError(
                f"Dispatcher's ssh= holds {name!r}, which would be written into manifests. "
                f"Give the op a Secret in env=, as {_CREDENTIALS[name]}"
            )
        if not folder.startswith("/"):
            raise ValueError(f"Dispatcher's folder= must be an absolute path on the scheduler's side, got {folder!r}")
        if host and not user:
            raise ValueError(f"Dispatcher needs user=, the name to log in to {host} with")
        self.host, self.user, self.port, self.key_file, self.ssh = host, user, port, key_file, dict(ssh or {})
        self.host_key = host_key
        self.folder, self.scheduler, self.python, self.poll = folder, scheduler, python, poll
        self.resources = {"queue_name": queue, **(resources or {})}

    def run(self, job: Job) -> None:
        with self._checking_the_host(), closing(_Batch(self, job)) as batch:
            if batch.find() and (not batch.has_ended() or batch.has(job.result)):
                print(f"Attached to {self.scheduler} job {batch.entry.job_id}")
            else:
                batch.upload()
                while not batch.submit():
                    time.sleep(self.poll)
                print(f"Submitted {self.scheduler} job {batch.entry.job_id}")
            job.wait(batch.follow, self.poll)
            batch.collect()

    def cancel(self, job: Job) -> None:
        with self._checking_the_host(), closing(_Batch(self, job)) as batch:
            if batch.find():
                batch.machine.kill(batch.entry)
                print(f"Cancelled {self.scheduler} job {batch.entry.job_id}")
                deadline = time.monotonic() + _CANCEL_WAIT
                while not batch.has_ended() and time.monotonic() < deadline:
                    time.sleep(1)
            batch.files.clean()

    @contextmanager
    def _checking_the_host(self) -> Iterator[None]:
        """dpdispatcher would log in to whoever answers, and has no hook between the handshake and the password."""
        paramiko = library("paramiko", "dispatcher")
        handshake = paramiko.Transport.start_client

        def checked(transport: Any, *args: Any, **kwargs: Any) -> None:
            handshake(transport, *args, **kwargs)
            key, known = transport.get_remote_server_key(), paramiko.HostKeys()
            with suppress(FileNotFoundError):
                known.load(os.path.expanduser("~/.ssh/known_hosts"))
            name = self.host if self.port == 22 else f"[{self.host}]:{self.port}"
            if not (key.get_base64() in self.host_key.split() if self.host_key else known.check(name, key)):
                transport.close()
                raise FatalError(
                    f"{name} answered with a key that is {'not host_key=' if self.host_key else 'not known here'}. "
                    f'If it is the right one, give Dispatcher host_key="{key.get_name()} {key.get_base64()}"'
                )

        paramiko.Transport.start_client = checked
        try:
            yield
        finally:
            paramiko.Transport.start_client = handshake

    def _machine(self, job: Job) -> dict[str, Any]:
        machine = {"batch_type": self.scheduler, "local_root": job.folder, "remote_root": self.folder}
        if not self.host:
            return {**machine, "context_type": "LocalContext"}
        profile = {"hostname": self.host, "username": self.user, "port": self.port, **self.ssh}
        profile.update({name: os.environ[it] for name, it in _CREDENTIALS.items() if it in os.environ})
        if self.key_file:
            profile["key_filename"] = os.path.expanduser((context().paths or {}).get(self.key_file, self.key_file))
            if not os.path.isfile(profile["key_filename"]):
                raise FatalError(f"Dispatcher's key_file {self.key_file} is not there. Mount a Secret with volumes=")
        return {**machine, "context_type": "SSHContext", "create_remote_root": True, "remote_profile": profile}


class _Batch:
    """A job's folder and its entry in the queue. The folder is there until the job's result has been collected.

    dpdispatcher's `Submission` would not do: it finds jobs by a hash of local paths, resubmits by itself, and
    writes the SSH password into the folder.
    """

    def __init__(self, settings: Dispatcher, job: Job) -> None:
        dp = library("dpdispatcher", "dispatcher")
        logging.getLogger("dpdispatcher").setLevel(logging.WARNING)
        if settings.scheduler not in dp.Machine.subclasses_dict:
            known = ", ".join(sorted(dp.Machine.options))
            raise FatalError(f"dpdispatcher has no scheduler {settings.scheduler!r}. Choose from {known}")
        resources = dp.Resources.load_from_dict({**settings.resources, "group_size": 1})
        try:
            self.machine = dp.Machine.load_from_dict(settings._machine(job))
        except (ConnectionError, TimeoutError, EOFError) as error:
            raise JobLost(f"Dispatcher cannot reach {settings.host}:{settings.port}: {error}") from None
        self.job, self.files, self.over_ssh = job, self.machine.context, bool(settings.host)
        self._make_folder()
        command = f"tar xf {_ARCHIVE} && {shlex.join(job.command)} 2>&1"
        task = dp.Task(command, ".", outlog=_LOG, errlog=_LOG, task_name=context().step)
        self.entry = dp.Job([task], resources=resources, machine=self.machine)
        self.shown, self.decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")

    def close(self) -> None:
        if self.over_ssh:
            self.files.close()

    def _make_folder(self) -> None:
        self.files.bind_submission(SimpleNamespace(submission_hash=self.job.name, work_base="."))
        if not self.over_ssh:
            os.makedirs(self.files.remote_root, exist_ok=True)

    def _path(self, name: str) -> str:
        return f"{self.files.remote_root}/{name}"

    def has(self, name: str) -> bool:
        return bool(self.files.check_file_exists(name))

    def find(self) -> bool:
        self.entry.job_id = self.files.read_file(_ID) if self.has(_ID) else ""
        return bool(self.entry.job_id)

    def has_ended(self) -> bool:
        return self.machine.check_status(self.entry).name in ("finished", "terminated", "failed")

    def upload(self) -> None:
        if self.entry.job_id:  # What a lost job left would pass for the new one's.
            self.files.clean()
            self._make_folder()
        self.files.block_checkcall("chmod go-rwx .")
        with tarfile.open(_ARCHIVE, "w") as tar:
            for name in os.listdir(self.job.folder):
                tar.add(os.path.join(self.job.folder, name), name)
        (self.files.sftp.put if self.over_ssh else shutil.copyfile)(_ARCHIVE, self._path(_ARCHIVE))
        os.remove(_ARCHIVE)

    def submit(self) -> bool:
        """Whether the queue took it. One that is full for this user does not."""
        with self.job.uninterrupted():
            self.entry.submit_job()
            self.files.write_file(_ID, str(self.entry.job_id))
        return bool(self.entry.job_id)

    def follow(self) -> bool:
        """Print what is new in the log. Gives whether the job has ended."""
        ended = self.has_ended()
        with suppress(FileNotFoundError), (self.files.sftp.open if self.over_ssh else open)(
            self._path(_LOG), "rb"
        ) as log:
            log.seek(self.shown)
            for chunk in iter(lambda: log.read(1 << 20), b""):
                self.shown += len(chunk)
                sys.stdout.write(self.decoder.decode(chunk))
        return ended

    def collect(self) -> None:
        result = os.path.join(self.job.folder, self.job.result)
        if self.has(self.job.result):
            (self.files.sftp.get if self.over_ssh else shutil.copyfile)(self._path(self.job.result), result + ".part")
            os.replace(result + ".part", result)
            self.files.clean()
        else:  # The scheduler's own output says why.
            said = self.files.block_call("tail -q -c 2000 *.out *.err *.o[0-9]* .*.o[0-9]*")[2].read()
            print(f"{said.decode('utf-8', 'replace')}The job's files are kept in {self.files.remote_root}")
