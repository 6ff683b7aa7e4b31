"""`home import` brings a person's set-up, and nothing secret, and keeps what sessions changed."""

import json
import os
import subprocess
import tomllib
from base64 import b64encode

import pytest

from agentd.errors import AgentdError
from agentd.protocol.home_import import HomeImport, ImportFile
from tests.rig.daemon import LOGINS, Daemon, give, unique
from tests.rig.modes import UIDS, started
from tests.rig.scratch import scratch_as_root
from tests.rig.viewer import Viewer

ALICE = LOGINS["alice"]
SETTINGS = ".claude/settings.json"
PRIVATE_KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'SECRETkey0' * 7}\n"


def hooks(*commands):
    return {"PreToolUse": [{"hooks": [{"type": "command", "command": c}]} for c in commands]}


class Person:
    """Alice, with a new home on the host and an empty one in agentd."""

    def __init__(self, daemon):
        self.daemon, self.outside = daemon, daemon.folder()
        self.name = daemon.client().people.all()[0].name if daemon.uid else "alice"
        self.calls = daemon.client(self.name).home
        self.inside = daemon.home(self.name)
        self.project = daemon.add_project(self.name, path=daemon.folder())
        self.env = {"HOME": str(self.outside)}
        subprocess.run(["rm", "-rf", *self.inside.parent.glob("code*")], check=True)

    def put(self, files):
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            (path := self.outside / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)
        give(self.outside, ALICE)

    def ctl(self, *arguments, **options):
        return self.daemon.ctl(*arguments, uid=ALICE, env=self.env, **options)

    def bring(self, *options, **more):
        done = json.loads(self.ctl("home", "import", "--json", *options, **more).stdout)
        self.left_out = "\n".join(f"{each['what']}: {each['why']}" for each in done["left_out"])
        return {file["path"]: file["state"] for file in done["files"]}

    def sh(self, script, *options):
        argv = "exec", "-p", self.project.name, *options, "--", "sh", "-ec", f"cd; {script}"
        return self.ctl(*argv).stdout

    def read(self, path):
        text = (self.inside / path).read_text()
        return tomllib.loads(text) if path.endswith(".toml") else json.loads(text)

    def holds(self, text):
        files = (path for path in self.inside.parent.rglob("*") if path.is_file())
        return [path.name for path in files if text.encode() in path.read_bytes()]

    def alerts(self):
        return [change.path for change in self.calls.changes()]


@pytest.fixture(scope="module")
def daemons():
    with scratch_as_root() as folder:
        made = {mode: started(Daemon(folder / mode, uid=uid)) for mode, uid in UIDS.items()}
        yield made
        for daemon in made.values():
            daemon.close()


@pytest.fixture
def alice(daemons, request):
    return Person(daemons[getattr(request, "param", "root")])


in_each_mode = pytest.mark.parametrize("alice", UIDS, indirect=True)


@in_each_mode
def test_a_hook_comes_with_its_scripts_and_raises_no_alert(alice):
    command = f'python3 "{alice.outside}/my hooks/guard.py" && "$HOME"/bin/more'
    alice.put(
        {
            SETTINGS: "\ufeff"
            + json.dumps({"hooks": hooks(command)}, indent=1).replace("\n", "\r\n"),
            "my hooks/guard.py": "import rules\nprint(rules.WORD)\n",
            "my hooks/rules.py": "WORD = 'guarded'\n",
            "my hooks/other.py": "",
            ".claude/CLAUDE.md": "\ufeff@../notes.md\r\n",
            "notes.md": "",
            "bin/more": f"#!/bin/sh\n{alice.outside}/bin/last.sh\n",
            "bin/last.sh": "#!/bin/sh\necho last\n",
            "dotfiles/skills/big/model.bin": "x" * (5 << 20),
        }
    )
    (alice.outside / ".claude/skills").symlink_to("../dotfiles/skills")

    shown = alice.ctl("home", "import", "--dry-run").stdout
    assert "my hooks/rules.py" in shown and not (alice.inside / ".claude").exists()
    states = alice.bring()

    assert set(states.values()) == {"added"} and "my hooks/other.py" not in states
    assert "notes.md" in states
    assert (alice.inside / ".claude/skills/big/model.bin").stat().st_size == 5 << 20
    assert alice.sh(alice.read(SETTINGS)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]) == (
        "guarded\nlast\n"
    )
    assert alice.alerts() == []
    assert set(alice.bring().values()) == {"unchanged"}


def test_a_hook_still_blocks_with_the_programs_and_files_that_it_uses(alice):
    alice.put(
        {
            SETTINGS: {"hooks": hooks("~/hk/g4.sh", "python3 ~/hk/g1.py", "true | mine | sort")},
            "hk/g4.sh": '#!/bin/sh\nmyjq | grep -qf "$(dirname "$0")/x" && exit 2; exit 0\n',
            "hk/x": "danger\n",
            "hk/g1.py": "import pathlib\nfrom helper import sub\n"
            'print((pathlib.Path(__file__).parent/"rules.json").read_text())\n',
            "hk/helper/__init__.py": "",
            "hk/helper/sub.py": "",
            "hk/rules.json": ["rule"],
            ".local/bin/myjq": "#!/bin/sh\necho danger\n",
            ".local/bin/mine": "#!/bin/sh\necho mine\n",
            ".local/bin/sort": "#!/bin/sh\n",
            ".local/bin/unused": "#!/bin/sh\n",
        }
    )
    assert ".local/bin/unused" not in alice.bring()
    assert alice.sh("hk/g4.sh || echo $?; python3 hk/g1.py; mine") == '2\n["rule"]\nmine\n'
    assert "will run /usr/bin/sort instead" in alice.left_out


def test_what_git_will_lack_is_named_and_a_program_outlasts_a_shorter_path(alice):
    config = "[core]\neditor = code --wait\npager = mydelta\n[sequence]\neditor = nowhere -w\n"
    config += "[user]\nname = Other One\n"
    alice.put({".gitconfig": config, "tools/mydelta": "#!/bin/sh\necho paged\n"})
    alice.env["PATH"] = f"{alice.outside}/tools:/usr/bin:/bin"
    alice.bring()
    assert "runs code" in alice.left_out and "runs nowhere" in alice.left_out
    assert f"person set {alice.name} --git-name 'Other One'" in alice.left_out

    del alice.env["PATH"]
    alice.bring()
    assert alice.sh("$(git config core.pager)") == "paged\n"
    assert "runs mydelta" not in alice.left_out


def test_importing_again_updates_and_keeps_what_a_session_changed(alice):
    commands = {f".claude/commands/{name}.md": "one" for name in ("same", "both", "gone", "cut")}
    first = {"model": "a", "theme": "a", "permissions": {"deny": ["A", "B"]}}
    alice.put(commands | {SETTINGS: first, ".codex/config.toml": 'model = "a"\n'})
    alice.bring()
    inside = json.dumps(first | {"theme": "inside", "permissions": {"deny": ["A", "B", "in"]}})
    alice.sh(
        f"echo '{inside}' > {SETTINGS}; echo 'mine = 1 # why' >> .codex/config.toml;"
        "cd .claude/commands; echo inside > both.md; rm cut.md"
    )
    second = {"model": "b", "theme": "b", "permissions": {"deny": ["B", "out"]}}
    alice.put(dict.fromkeys(commands, "two") | {SETTINGS: second})
    alice.put({".codex/config.toml": 'model = "b"\n[tui]\n"a b" = [{ c = 1.5 }]\n'})
    (alice.outside / ".claude/commands/gone.md").unlink()
    alerts = alice.alerts()

    states = alice.bring()

    by_name = [states[path] for path in commands]
    assert by_name == ["updated", "kept", "removed", "kept"]
    assert alice.sh("cd .claude/commands; grep . *") == "both.md:inside\nsame.md:two\n"
    merged = {"model": "b", "theme": "inside", "permissions": {"deny": ["B", "in", "out"]}}
    assert alice.read(SETTINGS) == merged
    assert alice.read(".codex/config.toml") == {
        "model": "b",
        "mine": 1,
        "tui": {"a b": [{"c": 1.5}]},
    }
    assert alice.holds("# why"), "a comment that the merge drops is saved"
    assert alice.alerts() == alerts and SETTINGS in alerts, "a session's change is still one"

    assert "--overwrite .claude/commands/both.md" in alice.ctl("home", "import").stderr
    alice.bring("--overwrite", "~/.claude/commands")
    assert alice.sh("cat .claude/commands/*; cat .agentd/replaced/*/.claude/*/both.md") == (
        "twotwotwoinside\n"
    )
    assert "removed" not in alice.bring("--from", alice.daemon.folder()).values()


def test_tokens_and_logins_come_only_when_asked_and_a_private_key_never(alice):
    servers = {
        "notes": {"command": "true", "env": {"NOTES_TOKEN": "SECRET1", "MODE": "fast"}},
        "web": {"url": "https://mcp.example.org/", "headers": {"X-Who": "SECRET2", "B": "${B}"}},
        "db": {"command": "true", "args": ["postgres://me:SECRET3@db.example.org/x"]},
        "cloud": {"command": "true", "args": ["~/cloud.json", "~/.ssh/id", "~/Documents"]},
    }
    settings = {
        "env": {"ANTHROPIC_API_KEY": "NEVER", "MAX_THINKING_TOKENS": "9000"},
        "permissions": {"deny": ["Read(~/.aws/config)"]},
        "hooks": hooks("~/.claude/hooks/guard.sh"),
    }
    alice.put(
        {
            ".claude.json": {"mcpServers": servers, "primaryApiKey": "NEVER"},
            SETTINGS: settings,
            ".claude/hooks/guard.sh": "#!/bin/sh\ngrep -e ~/.aws/config -e 'PRIVATE KEY-----'\n",
            ".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "LOGIN"}},
            ".claude/skills/a/.env": "A=SECRET4",
            ".claude/skills/a/deploy": PRIVATE_KEY,
            ".codex/config.toml": '# bearer_token = "SECRET5"\nmodel = "a"\n',
            "cloud.json": "SECRET6",
            "Documents/diary.md": "NEVER",
            ".aws/config": "NEVER",
            ".ssh/id": "NEVER",
        }
    )
    (alice.outside / ".claude/skills/a/login").symlink_to("../../.credentials.json")

    assert ".claude/hooks/guard.sh" in alice.bring()
    assert not (alice.holds("SECRET") or alice.holds("NEVER") or alice.holds("LOGIN"))
    brought = alice.read(".claude.json")["mcpServers"]
    assert (brought["notes"]["env"], brought["web"]["headers"]) == ({"MODE": "fast"}, {"B": "${B}"})
    assert alice.read(SETTINGS)["env"] == {"MAX_THINKING_TOKENS": "9000"}
    for told in ("server db will not work", "--allow-host mcp.example.org", "secret set anthropic"):
        assert told in alice.left_out
    assert f"--read {alice.outside}/Documents" in alice.left_out
    assert "~/.aws/config: ~/.claude/hooks/guard.sh names it" in alice.left_out

    alice.bring("--tokens", "--logins")
    assert all(alice.holds(f"SECRET{number}") for number in range(1, 7))
    assert alice.holds("LOGIN") == [".credentials.json"]
    assert not (alice.holds("SECRETkey") or alice.holds("NEVER"))
    alice.bring()
    assert "--tokens" not in alice.left_out, "they are still there"
    assert "NOTES_TOKEN in ~/.claude.json: what an earlier import brought" in alice.left_out
    servers["cloud"]["args"][-1] = f"{alice.outside}/Documents"  # where --read shows it
    assert alice.read(".claude.json")["mcpServers"] == servers
    assert (alice.inside / "cloud.json").exists()
    options = "--add", ".aws", "--add", ".ssh", "--skip", ".claude/hooks"
    added = alice.bring("--dry-run", "--tokens", *options)
    assert ".aws/config" in added and not {".ssh/id", ".claude/hooks/guard.sh"} & set(added)
    assert "SECRET" not in alice.daemon.ctl("audit", "--json").stdout


@in_each_mode
def test_git_and_ssh_work_as_they_are_set_up(alice):
    known = "git.example.org ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
    alice.put(
        {
            ".gitconfig": (
                "[user]\nname = A. Lice\nemail = a@example.org\n[include]\npath = more.git\n"
                '[url "https://SECRET@example.org/"]\ninsteadOf = x:\n[commit]\ngpgSign\n'
            ),
            "more.git": "[core]\nhooksPath = ~/hooks\n[alias]\nhi = !~/bin/hi\n",
            "hooks/commit-msg": '#!/bin/sh\necho hooked > "$1"\n',
            "bin/hi": "#!/bin/sh\necho hi\n",
            ".ssh/config": "Include more/*\nHost *\n  User me\n  IdentityFile ~/.ssh/id\n",
            ".ssh/more/work": "Host work\r\n  HostName=git.example.org\r\n  Port 2222",
            ".ssh/known_hosts": known,
            ".ssh/id": PRIVATE_KEY,
        }
    )
    alice.bring()

    commit = "git init -q r; cd r; git hi; git commit -q --allow-empty -m x"
    assert alice.sh(f"{commit}; git log --format='%s %an %ae'") == (
        "hi\nhooked A. Lice a@example.org\n"
    )
    ssh = alice.sh("ssh -G work; ssh-keygen -F git.example.org").splitlines()
    assert {"hostname git.example.org", "port 2222", "user me", known} <= set(ssh)
    assert "will not be signed" in alice.left_out and "--ssh-agent" in alice.left_out
    assert not alice.holds("SECRET") and alice.alerts() == []


@in_each_mode
def test_a_tool_in_its_own_environment_runs_by_its_name(alice):
    names = {".local/share/uv/tools": unique("uv"), ".local/share/pipx/venvs": unique("pipx")}
    (alice.outside / ".local/bin").mkdir(parents=True)
    for folder, name in names.items():
        venv = alice.outside / folder / name
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
        script = f"#!{venv}/bin/python\nimport sys; print(sys.prefix.split('/')[-1])\n"
        (alice.outside / ".local/bin" / name).symlink_to(venv / "bin" / name)
        alice.put({f"{folder}/{name}/bin/{name}": script})
    alice.put({".volta/bin/where": "#!/bin/sh\necho $VOLTA_HOME\n"})

    alice.bring()

    shown = alice.sh("; ".join([*names.values(), "where"])).split()
    assert shown == [*names.values(), f"{alice.outside}/.volta"]
    assert set(alice.bring().values()) == {"unchanged"}, "links can be imported again"
    alice.ctl("person", "set", alice.name, "--no-toolchains")


def test_nothing_is_written_through_what_a_session_planted(alice):
    alice.put({".claude/commands/a.md": "a", ".claude/CLAUDE.md": "b", ".codex/AGENTS.md": "c"})
    alice.sh("mkdir .claude there; ln -s ../there .claude/commands; mkfifo .claude/CLAUDE.md")

    assert alice.bring(check=False) == {
        ".claude/commands/a.md": "failed",
        ".claude/CLAUDE.md": "failed",
        ".codex/AGENTS.md": "added",
    }
    assert alice.ctl("home", "import", check=False).returncode == 1
    assert os.listdir(alice.inside / "there") == []
    with pytest.raises(AgentdError, check=lambda error: error.code == "bad_import"):
        alice.calls.bring_in(HomeImport((ImportFile("../x", "git", b64encode(b"x").decode()),)))


def test_an_administrator_brings_only_what_the_homes_owner_owns(alice):
    alice.put({".claude/CLAUDE.md": "hers", SETTINGS: "{broken"})
    (roots := alice.daemon.base / unique("roots")).write_text("NEVER")
    (alice.outside / ".claude/keybindings.json").symlink_to(roots)
    (tools := alice.daemon.base / unique("tools")).mkdir()
    (alice.outside / ".volta").symlink_to(tools)

    assert "--from" in alice.daemon.refused("home", "import", person="alice")
    told = alice.daemon.ctl("home", "import", "--from", alice.outside, person="alice").stderr

    assert not alice.daemon.client("alice").people.get("alice").toolchains and ".volta" not in told
    assert "does not belong" in told and "cannot be parsed" in told
    assert "CLAUDE.md" in alice.holds("hers") and not alice.holds("NEVER")


def test_an_imported_login_comes_with_the_hook_that_its_settings_name(alice):
    alice.put(
        {
            ".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "a"}},
            SETTINGS: {"hooks": hooks(f"{alice.outside}/guard.sh")},
            "guard.sh": "#!/bin/sh\necho guarded\n",
        }
    )
    alice.ctl("login", "claude", "--import")
    command = alice.read(SETTINGS)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert alice.sh(command) == "guarded\n" and alice.alerts() == []


def test_a_login_is_imported_even_if_the_set_up_is_too_large(alice):
    alice.put({".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "LOGIN"}}})
    (skills := alice.outside / ".claude/skills").mkdir()
    for number in range(5):
        with open(skills / str(number), "wb") as file:
            file.truncate(30 << 20)

    assert "--skip" in alice.ctl("login", "claude", "--import").stderr
    assert alice.holds("LOGIN")


def test_a_link_or_a_mode_that_a_session_made_stays_its_change(alice):
    guard, run = ".claude/hooks/guard", ".claude/hooks/run.sh"
    alice.put({guard: "/dev/null", run: "one", SETTINGS: {"hooks": hooks("~/a.sh")}, "a.sh": ""})
    alice.bring()
    alice.sh(f"ln -sf /dev/null {guard}; chmod +x {run}")
    alice.put({run: "two", SETTINGS: "{broken"})
    assert guard in alice.alerts()

    alice.bring("--skip", guard)

    assert guard in alice.alerts(), "a link is not the file that holds its target's name"
    assert (alice.inside / run).read_text() == "two" and os.access(alice.inside / run, os.X_OK)
    assert (alice.inside / "a.sh").exists(), "the hook is still set, so its script stays"

    alice.put({SETTINGS: {"model": "a"}})
    (alice.inside / SETTINGS).write_text("{half")
    alice.bring("--overwrite", SETTINGS)
    assert alice.read(SETTINGS) == {"model": "a"} and alice.holds("{half")


@pytest.mark.parametrize("answer", [pytest.param("y", marks=pytest.mark.slow), "n"])
def test_the_first_run_offers_it_once(alice, answer):
    alice.put({".claude/CLAUDE.md": "mine"})
    start = "run", "-p", alice.project.name
    detached = alice.daemon.command(*start, "-d", "true", uid=ALICE)
    with Viewer(detached, alice.daemon.env | alice.env) as viewer:
        viewer.expect("home import")
        assert viewer.finish() == 0, "a script on a terminal is not asked"

    command = alice.daemon.command(*start, "echo", "begun", uid=ALICE)
    with Viewer(command, alice.daemon.env | alice.env) as viewer:
        viewer.expect(".claude/CLAUDE.md")
        viewer.expect("Import it?")
        viewer.type(f"{answer}\r")
        viewer.expect("begun")

    assert (alice.inside / ".claude/CLAUDE.md").exists() == (answer == "y")
    assert "home import" not in alice.ctl(*start, "-d", "true").stderr
