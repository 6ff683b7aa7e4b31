"""What a newcomer is told after a likely slip, or when agentd has acted unasked."""

import os
import subprocess

import pytest

from tests.rig.daemon import LOGINS


@pytest.mark.parametrize(
    "line",
    ["ps --as alice", "project list --as=alice", "send review hi --as alice", "run --host far"],
)
def test_an_option_of_agentctls_own_is_shown_its_place(team, line):
    assert "goes before the command: agentctl --" in team.refused(*line.split(), status=2)


def test_an_option_of_the_program_is_not_taken_for_one_of_agentctls(team):
    said = team.refused("exec", "--bogus", "serve", "--host", "far", status=2)
    assert "--bogus" in said and "goes before" not in said


def test_a_reader_who_has_left_gets_no_traceback(team):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        argv = team.command("status")
        result = subprocess.run(argv, env=team.env, stdout=gone, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


def test_a_write_refused_under_plan_names_that_option(team, project):
    said = team.sh("alice", project, "touch x", "--plan", check=False).stderr
    assert "Read-only file system" in said and "--plan makes" in said
    assert "suggestion" not in said


def test_a_private_daemon_says_once_that_it_has_registered_a_folder(make_daemon):
    daemon = make_daemon(uid=LOGINS["alice"]).start()
    folder = daemon.folder("alice")
    daemon.ctl("trust", "--list", cwd=folder)  # as `run` does on a terminal, before it starts
    daemon.refused("exec", "--read", "/nonexistent", "true", cwd=folder, status=125)

    first, second = (daemon.ctl("exec", "true", cwd=folder).stderr for _ in range(2))

    assert f"{folder} is now the project {folder.name}" in first and second == ""


@pytest.mark.parametrize(
    "line",
    [
        "exec -p {p} -- {x}",
        "exec -p {p} --read /{x} true",
        "exec -p {x} true",
        "ps {x}",
        "--{x}",
        "suggestions add {p} text --patch {x}",
        "show {x}",
        "run --memory {x}",
        "{x}",
    ],
)
def test_an_error_never_echoes_an_escape_sequence(team, project, line):
    arguments = line.format(p=project.name, x="\x1b]0;title\x07").split()
    said = team.ctl(*arguments, person="alice", check=False).stderr
    assert "]0;title" in said and "\x1b" not in said and "\x07" not in said
