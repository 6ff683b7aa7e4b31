"""The service on Debian 12's own kernel, under qemu: `make test-vm`."""

import pytest

from tests.rig import service_promises as promises
from tests.rig.machine import PREFIX
from tests.rig.scratch import scratch_as_root
from tests.rig.vm import VirtualMachine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def host():
    with scratch_as_root() as base:
        machine = VirtualMachine(base)
        try:
            promises.set_up_team(machine.boot())
            yield machine
        finally:
            machine.cut_power()


def confined(host, script, *options):
    argv = ("agentctl", "exec", "-p", "shop", *options, "--", "sh", "-c", script)
    return host.run(*argv, user="alice", check=False)


def test_the_machine_has_landlock_abi_2_and_pure_cgroup_v2(host):
    status = host.json("status")

    assert host.sh("uname -r").startswith("6.1.")
    assert host.sh("stat -f -c %T /sys/fs/cgroup") == "cgroup2fs\n"
    assert (status["landlock_abi"], status["controllers"]) == (2, ["memory", "pids", "cpu"])


def test_a_session_outlives_a_restart_and_a_sigkill_with_its_lease_and_its_limits(host):
    session = promises.session_outlives_restart_and_sigkill(host, "--memory", "64M")

    group = f"{host.json('status')['cgroup']}/{session['id']}"
    assert host.sh(f"cat {group}/memory.max") == f"{64 * 2**20}\n"
    host.run("agentctl", "stop", session["id"], user="alice")
    promises.assert_folder_is_as_it_was(host)
    assert host.run("test", "-e", group, check=False).returncode == 1


def test_every_wall_stands(host):
    findings = promises.doctor_finds_every_wall_standing(host)
    assert [finding for finding in findings.values() if finding["verdict"] != "ok"] == []


def test_the_suites_own_probes_hold_on_this_kernel_too(host):
    run = f"{PREFIX}/bin/python -m pytest -q --tb=short --timeout=900 tests/e2e/test_walls.py"
    host.sh("sed -i 's/^TIMEOUT = .*/TIMEOUT = 600/' /checkout/tests/rig/daemon.py")
    summary = host.sh(f"cd /checkout; CI=true {run}").splitlines()[-1]

    print(summary)
    assert "passed" in summary


def test_a_file_cannot_be_truncated_though_this_landlock_does_not_govern_that(host):
    truncate = "perl -e 'truncate $ARGV[0], 0 or die \"refused\\n\"'"
    host.sh("install -d -o alice /srv/names; echo kept >/srv/names/file; chown alice /srv/names/*")

    assert confined(host, f"echo x >/tmp/own; {truncate} /tmp/own").returncode == 0
    assert "refused" in confined(host, f"{truncate} AGENTS.md", "--plan").stderr
    assert "refused" in confined(host, f"{truncate} /srv/names/file", "--list", "/srv/names").stderr
    assert host.sh("cat /srv/names/file") == "kept\n"


def test_files_stay_the_owners_and_move_between_folders(host):
    script = "mkdir a b; touch a/f; perl -e 'rename q(a/f), q(b/f) or die'; stat -c %U b/f"

    assert confined(host, script).stdout == "alice\n"
    assert host.sh("stat -c %u /srv/shop/b/f; rm -r /srv/shop/a /srv/shop/b") == "42001\n"


def test_tools_find_their_limit_their_files_and_openat2(host):
    record = 'echo " /etc/tool.conf $(md5sum </etc/tool.conf | cut -c-32)" >/var/lib/dpkg/status'
    host.sh(f"mkdir -p /var/lib/dpkg; echo text >/etc/tool.conf; {record}")
    openat2 = 'my ($p, $h) = (".", pack "Q3", 0, 0, 8); print syscall(437, -100, $p, $h, 24) > 2'
    script = (
        "cat /sys/fs/cgroup/memory.max; cat /etc/tool.conf; stat -fc %T /etc; "
        f"test $$ != 2 && perl -e '{openat2}'"
    )
    found = confined(host, script, "--memory", "64M").stdout.split()
    assert found == [str(64 * 2**20), "text", "overlayfs", "1"]


def test_only_the_child_that_passes_the_memory_limit_dies(host):
    bystander = promises.start_shell(host)
    script = "dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null; echo $?"

    assert confined(host, script).stdout == "0\n"
    assert confined(host, script, "--memory", "64M", "-n", "hog").stdout == "137\n"

    assert host.json("show", "hog")["limits_hit"] == ["memory"]
    promises.assert_answers(host, bystander)
    host.run("agentctl", "stop", bystander["id"])


def test_the_task_limit_refuses_a_fork(host):
    script = "for n in 1 2 3 4 5 6 7 8; do sleep 60 >/dev/null 2>&1 & done; echo all"

    assert confined(host, script).stdout == "all\n"
    assert confined(host, script, "--tasks", "4", "-n", "forks").stdout == ""
    assert host.json("show", "forks")["limits_hit"] == ["tasks"]


def test_the_cpu_limit_throttles(host):
    argv = ("run", "-d", "-p", "shop", "-n", "spin", "--cpu", "0.1", "--", "sha1sum", "/dev/zero")
    host.run("agentctl", *argv, user="alice")
    group = f"{host.json('status')['cgroup']}/{host.json('show', 'spin')['id']}"

    host.eventually(lambda: "nr_throttled 0" not in host.sh(f"grep nr_throttled {group}/cpu.stat"))
    assert host.sh(f"cat {group}/cpu.max") == "10000 100000\n"
    host.run("agentctl", "stop", "spin")


def test_a_reboot_releases_leases(host):
    promises.reboot_releases_leases(host, host.reboot)
