"""agentctl in a person's shell, and the Python client in their script."""

import importlib
import inspect
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import agentd.client
from agentd.client import Client
from agentd.client.connection import Calls
from agentd.ctl.main import COMMANDS, agentctl
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS, as_user
from tests.rig.display import Display
from tests.rig.viewer import Viewer

CLIENT_PAGE = (Path(__file__).parents[2] / "docs" / "client.md").read_text()


def start(team, project, name):
    request = StartSession(project.name, name=name, argv=("cat",), checkpoint=False)
    return team.client("alice").sessions.start(request).id


def every_command(group=agentctl, path="agentctl"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert command, f"{path} lists {name}, which does not exist"
        if isinstance(command, click.Group):
            yield from every_command(command, f"{path} {name}")
        yield f"{path} {name}", command


def test_every_help_has_an_example_of_its_own_command():
    commands = dict(every_command())
    assert len(commands) > len(COMMANDS)
    lacking = [
        path
        for path, command in commands.items()
        if not re.search(rf"(?s)Examples?:.*agentctl .*{path.split()[-1]}", command.help)
    ]
    assert lacking == []


def test_exec_starts_without_the_heavy_libraries(team, project):
    arguments = "exec", "-p", project.name, "true"
    imported = team.ctl(*arguments, person="alice", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "agentd.ctl.options" in imported
    assert not re.search(r"\| +(rich|textual|pydantic|anyio)\b", imported)


@pytest.mark.parametrize(
    ("shell", "load"),
    [
        ("bash --norc", 'eval "$(agentctl completion bash)"'),
        ("zsh --no-rcs", 'eval "$(agentctl completion zsh)"'),
        ("fish --no-config", "agentctl completion fish | source"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_a_shell_completes_commands_live_names_and_files(team, project, scratch, shell, load):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"this host has no {shell.split()[0]}")
    start(team, project, "review-login")
    # Not the host's own functions, which compinit asks about if a group can write them.
    zsh_functions = ":".join(map(str, Path("/usr/share/zsh/functions").glob("**/")))
    env = {"HOME": str(scratch), "FPATH": zsh_functions}
    with Display(team, shell.split(), size=(120, 24), env=env) as display:
        display.type(f"{load}; printf 'LOADED%s\\n' !\r")
        display.shows("LOADED!")
        for typed, completed in (
            ("atta\trevi\t", "attach review-login"),
            ("project share x car\t", "project share x carol"),
            ("run --agent=clau\t", "run --agent=claude"),
            ("exec -- ls /usr/shar\t", "exec -- ls /usr/share"),
        ):
            display.type(f"agentctl {typed}")
            display.shows(f"agentctl {completed}")
            display.press("C-u")


def test_completion_is_silent_when_no_daemon_answers(team):
    words = {"COMP_WORDS": "agentctl --socket /nowhere attach x", "COMP_CWORD": "4"}
    result = team.ctl(env={"_AGENTCTL_COMPLETE": "bash_complete", **words})
    assert (result.stdout.strip(), result.stderr) == ("", "")


def test_a_mistyped_name_gets_the_nearest_that_the_caller_may_know(team, project):
    start(team, project, "inspection")
    assert "did you mean inspection?" in team.refused("screen", "inpsection", person="alice")
    assert "did you mean" not in team.refused("screen", "inpsection", person="bob")
    assert "did you mean alice?" in team.refused("person", "show", "alcie")
    sharing = ("project", "share", project.name, "bbo", "--role", "reader")
    assert "did you mean bob?" in team.refused(*sharing, person="alice")
    typo = project.name.replace("o", "")
    said = team.refused("exec", "-p", typo, "true", person="alice", status=125)
    assert f"did you mean {project.name}?" in said
    assert "Did you mean 'attach'?" in team.refused("atach", status=2)


def test_a_table_fits_the_terminal_and_is_whole_and_plain_in_a_pipe(team, project):
    name = "a-name-" + "x" * 50
    start(team, project, name)
    piped = team.ctl("ps").stdout
    assert "\x1b" not in piped and name in piped.splitlines()[1]
    with Display(team, team.command("ps")) as display:
        lines = display.shows("EXIT 0").splitlines()
    assert lines[0].split() == piped.splitlines()[0].split()
    assert "running" in lines[1] and "".join(lines).count("x") == 50


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_turns_colour_off(team, project, env, coloured):
    request = StartSession(project.name, argv=("sh", "-c", "echo new > file"), checkpoint=True)
    session = team.client("alice").sessions.run(request).session.id
    for command in (("diff", session), ("checkpoints", session)):
        with Viewer(team.command(*command), team.env | env) as viewer:
            assert viewer.finish() == 0
        assert bool(re.search(rb"\x1b\[[\d;]*m", viewer.seen)) == coloured


def test_long_work_shows_progress_on_a_terminal_and_leaves_no_trace(team, project):
    session = start(team, project, "slow")
    with Display(team, team.command("wait", "slow")) as display:
        display.shows("waiting until slow is exited")
        team.client().sessions.stop(session, grace=0)
        assert "waiting until" not in display.shows("EXIT 0")


def test_the_clients_documented_example_works(team):
    project = team.add_project("alice", {"a.txt": "a"})
    example = re.search(r"(?s)```python\n(.*?)```", CLIENT_PAGE)[1]

    def run(*arguments):
        argv = as_user(LOGINS["alice"], [sys.executable, "-c", example, *arguments])
        return subprocess.run(argv, env=team.env, cwd="/", capture_output=True, text=True)

    result = run(project.name, "sh", "-c", "rm a.txt; exit 1")
    assert result.stdout == "deleted a.txt\nit failed: 1 undone, 0 left\n", result.stderr
    assert (project.path / "a.txt").read_text() == "a"
    assert run("nowhere", "true").stderr.startswith("no_such_project: ")


def test_every_subject_is_a_property_of_the_client_and_its_calls_are_documented():
    for module in pkgutil.iter_modules(agentd.client.__path__, "agentd.client."):
        importlib.import_module(module.name)
    for subject in (calls.__module__.rpartition(".")[2] for calls in Calls.__subclasses__()):
        calls = inspect.getmembers(getattr(Client("/nowhere"), subject), inspect.ismethod)
        (row,) = re.findall(rf"(?m)^\| `{subject}` \|.*", CLIENT_PAGE)
        assert [name for name, _ in calls if name[0] != "_" and f"`{name}`" not in row] == []
