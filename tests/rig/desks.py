"""A repository with an agent's files, which one person uses inside sessions and outside."""

import shlex
from contextlib import contextmanager

from tests.rig.git_hosts import git_host

SETTINGS = '{"model": "sonnet"}\n'
# The branch `up` is one commit ahead, and changes an agent's files together with README.md.
REPOSITORY = f"""
git init -qb main; git config receive.denyCurrentBranch ignore
mkdir -p .claude/commands; printf %s {shlex.quote(SETTINGS)} > .claude/settings.json
echo old | tee README.md .claude/commands/x.md .claude/commands/gone.md; echo '{{ }}' > .mcp.json
git add .; git commit -qm first
git switch -qc up; echo newer | tee README.md .claude/commands/x.md .claude/commands/new.md
git rm -q .claude/commands/gone.md; git add .; git commit -qm up
git switch -qc hooks main; echo '{{"hooks": "planted"}}' > .claude/settings.json
git commit -qam hooks
git switch -qc servers main; echo '{{"a": 1}}' | tee .mcp.json README.md; git commit -qam servers
git switch -q main; git init -q --bare .git/origin.git; git remote add origin .git/origin.git
"""


@contextmanager
def host_with_agents(*, root):
    with git_host(root=root) as made:
        install = "mkdir -p ~/.local/bin; touch ~/.local/bin/claude ~/.local/bin/codex"
        made.daemon.sh(made.person, made.project("true"), install)
        yield made


class Desk:
    """One person's project, from inside and from outside."""

    def __init__(self, host, script=REPOSITORY):
        self.host, self.project = host, host.project(script)

    def inside(self, script, *options, **more):
        arguments = (self.host.person, self.project, f"set -e\n{script}", *options)
        return self.host.daemon.sh(*arguments, **more)

    def outside(self, script):
        return self.host.sh(self.project.path, script)

    def trust(self, *arguments):
        command = ("trust", "-p", self.project.name, *arguments)
        return self.host.daemon.ctl(*command, person=self.host.person).stdout

    def held(self):
        items = self.host.daemon.json("trust", "-p", self.project.name, person=self.host.person)
        return [item["path"] for item in items if item["held_by"]]
