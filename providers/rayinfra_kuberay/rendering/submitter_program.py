"""Submits a Ray job once, and follows its log. This is the command of the submitter's pod.

It stands in for KubeRay's own, which pastes the entrypoint and env into a shell unquoted.
"""

import asyncio
import json
import logging
import os
import sys
import time
from typing import Any

PATIENCE_SECONDS = 300


def request() -> Any:
    job = json.loads(os.environ["RAYINFRA_JOB"])
    runtime_env = job["submit"]["runtime_env"]
    for name, source in job["secrets"].items():
        value = os.environ[source].replace("$", "$" + job["dollar_guard"])
        runtime_env.setdefault("env_vars", {})[name] = value
    if job["parts"]:
        with open(job["zip"], "wb") as archive:
            for path in job["parts"]:
                with open(path, "rb") as part:
                    archive.write(part.read())
        runtime_env["working_dir"] = job["zip"]
    return job["submit"]


def give_up(reason: str) -> None:
    """Not by failing: that would start another submitter, which could run the job again."""
    print(reason)
    with open("/dev/termination-log", "w") as message:
        message.write(reason)


class Submitter:
    def __init__(self) -> None:
        self.job_id = os.environ["RAY_JOB_SUBMISSION_ID"]
        self.submitted = False
        self.printed = 0
        self.answered_at = time.time()

    def run(self) -> None:
        from ray.job_submission import JobSubmissionClient

        client = JobSubmissionClient("http://" + os.environ["RAY_DASHBOARD_ADDRESS"])
        try:
            client.get_job_status(self.job_id)
        except RuntimeError as error:
            if "status code 404" not in str(error):
                raise
            if self.submitted:
                give_up("Ray has lost the job: its head was restarted.")
                return
            try:
                client.submit_job(submission_id=self.job_id, **request())
            except (TypeError, ValueError, RuntimeError) as refusal:
                if "status code 5" in str(refusal):
                    raise  # a head that has only just started
                sys.exit(f"Ray refused the job: {refusal}")
        self.submitted = True
        while True:
            finished = client.get_job_status(self.job_id).is_terminal()
            self.answered_at = time.time()
            if finished and self.printed:
                sys.stdout.write(client.get_job_logs(self.job_id)[self.printed :])
                return
            asyncio.run(self.follow(client))
            if client.get_job_status(self.job_id).is_terminal():
                return

    async def follow(self, client: Any) -> None:
        position = 0
        async for text in client.tail_job_logs(self.job_id):
            sys.stdout.write(text[max(0, self.printed - position) :])
            position += len(text)
            self.printed = max(self.printed, position)
            self.answered_at = time.time()


def main() -> None:
    os.environ.pop("RAY_ADDRESS", None)
    has_token = "RAY_AUTH_TOKEN" in os.environ
    os.environ.setdefault("RAY_AUTH_MODE", "token" if has_token else "disabled")
    logging.disable(logging.INFO)
    submitter = Submitter()
    while True:
        attempted_at = time.time()
        try:
            return submitter.run()
        except ImportError:
            raise
        except Exception as error:
            if time.time() - attempted_at > PATIENCE_SECONDS:
                submitter.answered_at = time.time()  # a quiet job, until just now
            if time.time() - submitter.answered_at > PATIENCE_SECONDS:
                if not submitter.submitted:
                    sys.exit(f"Ray does not answer: {error}")
                return give_up("Ray has stopped answering.")
            time.sleep(1)


if __name__ == "__main__":
    main()
