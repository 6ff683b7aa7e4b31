"""What the installed service promises on any machine. The container and the VM both run these."""

import json

from tests.rig.daemon import unique

OWN_TEXT = "# The team's own rules\n"


def set_up_team(machine):
    """Install, and add alice with her project `shop`, which has a prompt."""
    machine.install()
    machine.sh(f"""
        install -d -m 700 -o alice -g alice /srv/shop
        printf %s "{OWN_TEXT}" >/srv/shop/AGENTS.md
        echo 'Be brief.' >/home/alice/prompt.md
        chown alice: /srv/shop/AGENTS.md /home/alice/prompt.md
        agentctl person add alice
        agentctl project add shop /srv/shop --owner alice --prompt-file /home/alice/prompt.md
    """)


def start_shell(machine, *options):
    argv = ("agentctl", "run", "-d", "--json", "-p", "shop", *options, "--", "sh")
    return json.loads(machine.run(*argv, user="alice").stdout)


def assert_answers(machine, session):
    word = unique("echo")
    machine.run("agentctl", "send", session["id"], f"echo {word}-$((6 * 7))", user="alice")
    screen = ("agentctl", "screen", session["id"])
    machine.eventually(lambda: f"{word}-42" in machine.run(*screen, user="alice").stdout)
    assert machine.json("show", session["id"])["pid"] == session["pid"]


def lease_count(machine):
    return sum(lease["count"] for lease in machine.json("leases") if lease["path"] == "AGENTS.md")


def assert_folder_is_as_it_was(machine):
    assert machine.sh("ls -A /srv/shop; cat /srv/shop/AGENTS.md") == f"AGENTS.md\n{OWN_TEXT}"
    assert lease_count(machine) == 0


def session_outlives_restart_and_sigkill(machine, *options):
    session = start_shell(machine, *options)
    assert_answers(machine, session)
    assert "Be brief." in machine.sh("cat /srv/shop/AGENTS.md")

    for blow in ("restart", "kill --signal=KILL"):
        before = machine.unit("MainPID")
        machine.sh(f"systemctl {blow} agentd")
        machine.eventually(lambda old=before: machine.unit("MainPID") not in (old, "0"))

        assert_answers(machine, session)
        assert lease_count(machine) == 1
    return session


def reboot_releases_leases(machine, reboot):
    session = start_shell(machine)
    assert lease_count(machine) == 1

    reboot()

    assert machine.unit("ActiveState") in ("activating", "active")
    ended = machine.json("show", session["id"], user="alice")
    assert (ended["state"], ended["ended_by"]) == ("exited", "reboot"), ended
    assert_folder_is_as_it_was(machine)
    return session


def doctor_finds_every_wall_standing(machine):
    report = machine.json("doctor")
    findings = {finding["check"]: finding for finding in report["findings"]}
    walls = [finding["verdict"] for check, finding in findings.items() if "walls." in check]
    assert report["healthy"] and len(walls) >= 12 and set(walls) == {"ok"}
    assert findings["projects.shop"]["verdict"] == findings["cgroups.tree"]["verdict"] == "ok"
    return findings
