"""Ray, through its job API."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from binascii import a2b_base64
from itertools import count
from typing import Any, Mapping

from .api import context
from .executor import Executor, Job, JobLost, library


class Ray(Executor):
    """Runs an op as a job of the Ray cluster whose dashboard is at `address`, such as "http://ray-head:8265".

    `cpu`, `gpu`, `memory` (in bytes) and `resources` are reserved for the op itself, apart from tasks that it starts.
    """

    requirements = ("ray[default]>=2.8",)

    def __init__(
        self,
        address: str,
        *,
        runtime_env: Mapping[str, Any] | None = None,
        cpu: float | None = None,
        gpu: float | None = None,
        memory: int | None = None,
        resources: Mapping[str, float] | None = None,
        python: str = "python3",
        poll: float = 5,
    ) -> None:
        if not address.startswith(("http://", "https://")):
            raise ValueError(f"Ray needs the address of the dashboard, such as http://ray-head:8265, got {address!r}")
        if "working_dir" in (runtime_env or {}):
            raise ValueError("Ray's working_dir is the step's own folder. Ship other files with the setting include=")
        self.address, self.runtime_env, self.python, self.poll = address, dict(runtime_env or {}), python, poll
        self.reserved = {"num_cpus": cpu, "num_gpus": gpu, "memory": memory, "resources": resources and dict(resources)}

    def run(self, job: Job) -> None:
        client, prefix = self._client(), job.name + "-result:"
        name, exists = _submission(client, job)
        if not exists:
            self._submit(client, job, name, prefix)
        print(f"{'Attached to' if exists else 'Submitted'} Ray job {name}")
        lines: list[str] = []

        def follow() -> bool:
            info = client.get_job_info(name)
            ended: bool = info.status.is_terminal()
            whole = client.get_job_logs(name).split("\n")[len(lines) : -1]
            sys.stdout.writelines(line + "\n" for line in whole if not line.startswith(prefix))
            lines.extend(whole)
            if ended and prefix not in lines:
                print(f"Ray job {name} is {info.status}: {(info.message or '').partition(', last available logs')[0]}")
            return ended

        job.wait(follow, self.poll)
        if prefix in lines:  # The API only uploads files, so the result comes back in the log.
            with open(os.path.join(job.folder, job.result), "wb") as file:
                file.writelines(a2b_base64(line[len(prefix) :]) for line in lines if line.startswith(prefix))

    def cancel(self, job: Job) -> None:
        client = self._client()
        name, exists = _submission(client, job)
        if exists and client.stop_job(name):
            print(f"Cancelled Ray job {name}")

    def _client(self) -> Any:
        try:
            return library("ray.job_submission", "ray").JobSubmissionClient(self.address)
        except ConnectionError:
            raise JobLost(f"Ray's dashboard does not answer at {self.address}. Check the address") from None

    def _submit(self, client: Any, job: Job, name: str, prefix: str) -> None:
        # Given a folder, Ray would leave out whatever a .gitignore among the inputs matches.
        archive = shutil.make_archive(os.path.abspath(name), "zip", job.folder)
        with job.uninterrupted():
            client.submit_job(
                entrypoint=shlex.join([*job.command, prefix]),
                submission_id=name,
                runtime_env={**self.runtime_env, "working_dir": archive},
                metadata={"run": context().run, "step": context().step},
                **{"entrypoint_" + kind: amount for kind, amount in self.reserved.items() if amount},
            )


def _submission(client: Any, job: Job) -> tuple[str, bool]:
    """The first of the job's submissions that has not failed, and whether it exists yet."""
    numbers = count(1)
    while True:
        name = f"{job.name}-{next(numbers)}"
        try:
            status = client.get_job_status(name)
        except RuntimeError as error:
            if "status code 404" not in str(error):  # The client has no other way to say so.
                raise
            return name, False
        if status not in ("FAILED", "STOPPED"):
            return name, True
