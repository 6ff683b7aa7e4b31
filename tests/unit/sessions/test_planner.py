"""The planner is pure, so it is given descriptors that lead nowhere."""

import stat
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentd.agents.profile import Profile
from agentd.confine.plan import (
    HOME,
    Access,
    Bind,
    Descriptor,
    Device,
    Guard,
    Limits,
    Link,
    Names,
    Owner,
    Source,
)
from agentd.protocol.projects import Role
from agentd.protocol.sessions import StartSession
from agentd.sessions import planner
from agentd.sessions.audience import Audience
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command, Launch, SandboxSpec, StartContext, Workspace

OWNER = Owner(1000, 1000)


def source(path):
    return Source(path, Descriptor(-1))


def bind(path, access=Access.READ, mapped_from=None):
    return Bind(path, source(path), access, "asked for", mapped_from)


USR = bind("/usr")


def planned(*steps, name="alice", top="/srv/shop", mode=0o755, argv=(), spec=None, **asked):
    request = StartSession(**asked)
    person = SimpleNamespace(name=name, uid=60001, gid=60001, user=Owner(60001, 60001))
    project = SimpleNamespace(name="my_shop.v2")
    info = SimpleNamespace(st_mode=stat.S_IFDIR | mode, st_gid=OWNER.gid)
    folder = SimpleNamespace(source=source(top), owner=OWNER, info=info)
    ws = Workspace(project, folder, top, top, Path("/homes/alice"))
    ctx = StartContext(
        caller=None,
        person=person,
        request=request,
        purpose=Purpose.RUN,
        profile=Profile(name="shell"),
        project=project,
        role=Role.OWNER,
        audience=Audience.WRITER,
        read_only=request.plan,
        namespaces=True,
    )
    inputs = planner.PlanInputs(
        session_id="0123456789ab",
        hostname=planner.hostname(ctx, taken=()),
        shell="/bin/bash",
        base_mounts=[USR],
        cgroups=[],
        masks=[],
        project=planner.project_mount(ctx, ws, id_mapped=True),
        home=source(str(ws.home)),
        home_node=None,
        socket_folder=source("/sockets"),
        console=source("/dev/pts/7") if request.terminal else None,
    )
    launch = Launch(Command(argv), ws, ws.home, ws.cwd, Limits(None, None, None), 2**20, None)
    spec = replace(spec or SandboxSpec(ExitStack()), steps=list(steps))
    return planner.plan(ctx, spec, launch, inputs)


def at(plan, target):
    return [step for step in plan.steps if step.target == target]


def test_outer_mounts_come_before_inner_ones_and_the_later_of_two_wins():
    guard, grant = Guard("/srv/shop/a/b", "guarded"), bind("/srv/shop/a/b")
    plan = planned(guard, grant, bind("/srv"))
    beneath = [step.target for step in plan.steps if step.target.startswith("/srv")]
    assert beneath == ["/srv", "/srv/shop", "/srv/shop/a/b", "/srv/shop/a/b"]
    assert plan.steps[0] == USR and at(plan, "/srv/shop/a/b") == [guard, grant]


@pytest.mark.parametrize(("plan", "access"), [(False, Access.WRITE), (True, Access.READ)])
def test_the_project_is_id_mapped_and_read_only_with_plan(plan, access):
    (project,) = at(planned(plan=plan), "/srv/shop")
    assert (project.access, project.mapped_from) == (access, OWNER)


def test_a_list_grant_beneath_a_readable_mount_shows_only_names():
    plan = planned(bind("/data"), bind("/data/inner", Access.LIST), bind("/other", Access.LIST))
    assert [type(at(plan, path)[0]) for path in ("/data/inner", "/other")] == [Names, Bind]


def test_var_tmp_is_a_link_unless_the_project_lies_there():
    assert [type(step) for step in at(planned(), "/var/tmp")] == [Link]
    assert at(planned(top="/var/tmp/shop"), "/var/tmp") == []


def test_the_request_has_the_last_word_on_the_environment():
    spec = SandboxSpec(ExitStack(), environment={"A": "ours", "B": "ours"}, path=["/opt/bin"])
    environment = planned(spec=spec, env={"A": "theirs"}).environment
    assert (environment["A"], environment["B"], environment["HOME"]) == ("theirs", "ours", HOME)
    path = environment["PATH"].split(":")
    assert path.index(f"{HOME}/.local/bin") < path.index("/opt/bin") < path.index("/usr/bin")


def test_only_a_terminal_session_has_a_console():
    for terminal in (True, False):
        plan = planned(terminal=terminal)
        has_console = any(isinstance(step, Device) for step in plan.steps)
        assert has_console == ("TERM" in plan.environment) == terminal


def test_without_a_command_it_runs_a_login_shell():
    assert (planned().argv, planned(argv=["ls"]).argv) == (("/bin/bash", "-l"), ("ls",))


def test_names_are_made_fit_for_a_host_and_for_passwd():
    plan = planned(name="root")
    assert (plan.hostname, plan.environment["USER"]) == ("my-shop-v2", "root-slot")


def test_setgid_is_allowed_only_where_it_can_mean_no_other_group():
    assert planned(mode=0o2775).may_set_gid
    assert not planned(mode=0o775).may_set_gid
    assert not planned(mode=0o2775, plan=True).may_set_gid
    assert not planned(bind("/data", Access.WRITE, Owner(1000, 2000)), mode=0o2775).may_set_gid


def test_a_base_mount_beneath_a_later_mount_counts_as_buried():
    inner = bind("/opt/tools/bin")
    plan = replace(planned(), steps=(USR, inner, bind("/opt")))
    assert planner.buried([USR, inner], plan) == {"/opt/tools/bin"}
