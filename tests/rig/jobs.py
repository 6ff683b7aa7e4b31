"""Submitting jobs, and holding them at work until a test lets them go on."""

import pytest

from agentd.errors import AgentdError
from agentd.protocol.jobs import Artifact, JobSpec, SubmitJobs
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import eventually
from tests.rig.scripted import session_for

HELD = 'touch "$AGENTD_JOB.began"; until [ -e "$AGENTD_JOB.go" -o -e go ]; do sleep 0.02; done'
"""A script that says when it runs, and ends once `go` lets it."""


def command(script, *, checkpoint=False, options=None, **spec):
    session = StartSession(argv=("sh", "-c", script), checkpoint=checkpoint, **(options or {}))
    return JobSpec(session, **spec)


def turn(daemon, project, text, *, options=None, **spec):
    """Of the scripted agent."""
    return JobSpec(session_for(daemon, project, **(options or {})), text, **spec)


class Desk:
    """One person's jobs."""

    def __init__(self, daemon, person="alice"):
        self.jobs = daemon.client(person).jobs

    def submit(self, spec, *projects, **batch):
        """Returns the ids."""
        names = tuple(project.name for project in projects)
        return [job.id for job in self.jobs.submit(SubmitJobs(spec, names, **batch))]

    def run(self, spec, project, **batch):
        [job] = self.jobs.wait(self.submit(spec, project, **batch))
        return job

    def states(self, ids):
        return [job.state for job in self.jobs.find(ids)]

    def text(self, job, name=Artifact.OUTPUT, attempt=None):
        return self.jobs.artifact(job, name, attempt).decode()


def began(project, job):
    eventually((project.path / f"{job}.began").exists)


def go(project, job=None):
    (project.path / (f"{job}.go" if job else "go")).touch()


def code_of(call, *arguments, **options):
    with pytest.raises(AgentdError) as refused:
        call(*arguments, **options)
    return refused.value.code
