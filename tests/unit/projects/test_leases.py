import errno
import itertools
import os
import sqlite3
import stat
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import agentd
from agentd.errors import Conflict
from agentd.kernel import files
from agentd.projects import git
from agentd.projects.leases import Journal, LeaseKind, LeaseManager, manager
from agentd.protocol import markers

SCHEMA = (Path(agentd.__file__).parent / "store/migrations/0003_sharing.sql").read_text()
PROMPT = "Be brief.\n\nSay CODEWORD."
SEEDED = {"derandomize": True, "database": None, "deadline": None}


class Folder:
    def __init__(self, path):
        self.path = path
        self.file = path / "AGENTS.md"
        self.database = sqlite3.connect(":memory:")
        self.database.executescript(SCHEMA)
        self.journal = Journal(self.database)
        self.root = os.open(path, os.O_PATH)
        self.leases = LeaseManager(self.journal, "app", self.root)

    def counts(self):
        return {
            lease.path: len(lease.sessions) for lease in manager.listing(self.journal, "app", bool)
        }

    def names(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*"))


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    yield made
    os.close(made.root)


SAVED = {
    "plain": b"# Rules\n",
    "crlf": b"# Rules\r\nmore\r\n",
    "bom": b"\xef\xbb\xbf# Rules\r\n",
    "only a bom": b"\xef\xbb\xbf",
    "no final newline": b"# Rules",
    "latin-1": b"caf\xe9\n",
    "empty": b"",
    "blank first lines": b"\n\nBe brief.\n",
    "lone marker": b"a\n<!-- agentd:begin 00000000-00000000 (x) -->\nmine\n",
    "marker pair": b"<!-- agentd:begin 00000000-00000000 x -->\nmine\n"
    b"<!-- agentd:end 00000000-00000000 -->\n",
    "quoted block": b"```\n" + markers.make(PROMPT, "0badcafe") + b"```\n",
    "40 KB": b"a line of the person's\n" * 1800,
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_the_last_release_leaves_bytes_owner_mode_and_attributes(folder, content):
    folder.file.write_bytes(content)
    os.chown(folder.file, 1234, 2345)
    os.setxattr(folder.file, "user.note", b"mine")
    folder.file.chmod(0o440)
    first, second = (folder.leases.acquire_block(session, PROMPT) for session in "ab")
    assert folder.file.read_bytes().count(b"CODEWORD") == content.count(b"CODEWORD") + 1
    assert b"CODEWORD" in folder.file.read_bytes()[:200]
    folder.leases.release(first)
    folder.leases.release(first)
    assert folder.counts() == {"AGENTS.md": 1} and b"CODEWORD" in folder.file.read_bytes()
    folder.leases.release(second)
    info = folder.file.stat()
    assert folder.file.read_bytes() == content and folder.names() == ["AGENTS.md"]
    assert (info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode)) == (1234, 2345, 0o440)
    assert os.getxattr(folder.file, "user.note") == b"mine"


EDITS = {
    "append": (lambda text: text + b"new\n", b"mine\nnew\n"),
    "prepend": (lambda text: b"new\n" + text, b"new\nmine\n"),
    "prepend to the marker": (lambda text: b"new " + text, b"new mine\n"),
    "convert to CRLF": (lambda text: text.replace(b"\n", b"\r\n"), b"mine\r\n"),
    "write inside": (
        lambda text: text.replace(b"Say", b"new\n\nnewer\nSay"),
        b"new\n\nnewer\nmine\n",
    ),
    "reword our line": (lambda text: text.replace(b"brief", b"kind"), b"Be kind.\nmine\n"),
    "drop the begin marker": (lambda text: text.split(b"\n", 1)[1], b"mine\n"),
    "drop the end marker": (lambda text: text[: text.rindex(b"<!--")] + b"mine\n", b"mine\n"),
    "replace it all": (lambda text: b"another branch\n", b"another branch\n"),
}


@pytest.mark.parametrize(("edit", "expected"), EDITS.values(), ids=EDITS)
def test_an_edit_during_the_lease_stays_and_our_text_goes(folder, edit, expected):
    folder.file.write_bytes(b"mine\n")
    token = folder.leases.acquire_block("a", PROMPT)
    folder.file.write_bytes(edit(folder.file.read_bytes()))
    folder.leases.release(token)
    assert folder.file.read_bytes() == expected


def test_a_file_that_we_made_goes_unless_somebody_added_to_it(folder):
    folder.leases.release(folder.leases.acquire_block("a", PROMPT))
    assert folder.names() == []
    token = folder.leases.acquire_block("a", PROMPT)
    folder.file.write_bytes(folder.file.read_bytes() + b"mine\n")
    folder.leases.release(token)
    assert folder.file.read_bytes() == b"mine\n"


def test_a_prompt_may_quote_the_markers_and_a_stale_block_is_cleaned(folder):
    stale = markers.make("old", "0badcafe")
    folder.file.write_bytes(b"mine\n" + stale + b"more\n")
    folder.leases.release(folder.leases.acquire_block("a", stale.decode() + "after"))
    assert folder.file.read_bytes() == b"mine\nmore\n"


@pytest.mark.parametrize(("link", "real"), [("CLAUDE.md", "AGENTS.md"), ("AGENTS.md", "CLAUDE.md")])
def test_a_link_stays_a_link_with_one_block_and_one_count(folder, link, real):
    (folder.path / real).write_bytes(b"mine\n")
    (folder.path / link).symlink_to(real)
    token = folder.leases.acquire_block("a", PROMPT)
    assert folder.counts() == {real: 1} and folder.file.read_bytes().count(b"CODEWORD") == 1
    folder.leases.release(token)
    assert (folder.path / link).is_symlink() and folder.file.read_bytes() == b"mine\n"


@pytest.mark.parametrize(
    "script",
    [
        "ln -s ../outside.md AGENTS.md",
        "ln -s nowhere.md AGENTS.md",
        "echo mine > hook; ln -s hook AGENTS.md",
        "ln ../outside.md AGENTS.md",
        "mkfifo AGENTS.md",
        "mkdir AGENTS.md",
        r"printf '\377\376a\0' > AGENTS.md",
    ],
)
def test_nothing_is_written_where_a_block_cannot_go(tmp_path, script):
    (tmp_path / "outside.md").write_text("mine\n")
    (tmp_path / "app").mkdir()
    subprocess.run(script, shell=True, cwd=tmp_path / "app", check=True)
    folder = Folder(tmp_path / "app")
    before = folder.names()
    with pytest.raises(OSError):
        folder.leases.acquire_block("a", PROMPT)
    assert (folder.names(), folder.counts(), folder.journal.projects()) == (before, {}, [])
    assert not any(b"CODEWORD" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_file_that_is_open_for_writing_is_left_until_it_is_closed(folder):
    token = folder.leases.acquire_block("a", PROMPT)
    with folder.file.open("ab") as file:
        assert not folder.leases.release(token)
        file.write(b"late\n")
    assert folder.leases.recover(lambda session: False)
    assert folder.file.read_bytes() == b"late\n"


def test_a_full_disk_cuts_no_file_short_and_the_release_is_made_up_for(tmp_path):
    script = 'mount -t tmpfs -o size=64k none "$0" && echo && read line'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script, tmp_path], **pipes) as holder:
        assert holder.stdout.readline() == b"\n"
        folder = Folder(Path(f"/proc/{holder.pid}/root{tmp_path}"))
        folder.file.write_bytes(b"mine\n")
        token = folder.leases.acquire_block("a", PROMPT)
        leased = folder.file.read_bytes()
        with pytest.raises(OSError, match="No space"):
            (folder.path / "filler").write_bytes(bytes(1 << 20))
        with pytest.raises(OSError, match="No space"):
            folder.leases.acquire_block("b", "another prompt")
        assert not folder.leases.release(token)
        assert folder.file.read_bytes() == leased and folder.names() == ["AGENTS.md", "filler"]
        (folder.path / "filler").unlink()
        assert folder.leases.recover(lambda session: False)
        assert folder.file.read_bytes() == b"mine\n"


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_last_holder_removes_the_folders_that_we_made(folder, order):
    os.chown(folder.path, 1234, 1234)
    paths = [".claude", ".claude/skills/a", ".claude/skills/b"]
    tokens = [folder.leases.acquire_folder(path, path, LeaseKind.SKILL) for path in paths]
    assert (folder.path / paths[1]).stat().st_uid == 1234
    for index in order:
        assert (folder.path / paths[index]).is_dir()
        folder.leases.release(tokens[index])
    assert folder.names() == []


@pytest.mark.parametrize("script", ["git init -q", "rmdir .git; mkdir .git"])
def test_a_folder_that_was_filled_or_replaced_is_not_ours_to_remove(folder, script):
    token = folder.leases.acquire_folder("a", ".git")
    subprocess.run(script, shell=True, cwd=folder.path, check=True)
    theirs = folder.names()
    folder.leases.release(token)
    assert folder.names() == theirs and folder.journal.projects() == []


def test_a_newer_journal_is_refused_and_nothing_is_touched(folder):
    folder.leases.acquire_block("a", PROMPT)
    folder.database.execute("UPDATE lease_journal SET format = 99")
    with pytest.raises(Conflict, match="newer agentd"):
        folder.leases.recover(lambda session: False)
    assert b"CODEWORD" in folder.file.read_bytes()


BLOCK = markers.make("1\n\n1.0\nb", "0badcafe")
PIECES = [
    *BLOCK.splitlines(True),
    BLOCK,
    BLOCK[:-1],
    markers.BOM,
    b"01\n",
    b"x",
    b"\r\n",
    b"\xe9%s\n",
]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture], **SEEDED)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map(b"".join))
def test_git_is_shown_exactly_what_a_release_would_leave(tmp_path, content):
    for name in ("clean", "clean.awk"):
        (tmp_path / name).write_bytes(git.script(name))
    (tmp_path / "now").mkdir(exist_ok=True)
    git.write(tmp_path / "now", git.GitView("/app", {"AGENTS.md": [BLOCK.decode()]}))
    shown = subprocess.run(
        ["sh", tmp_path / "clean"], input=content, capture_output=True, check=True
    )
    assert shown.stdout == markers.remove(content, BLOCK)


class Killed(BaseException):
    pass


class Sharing(RuleBasedStateMachine):
    """Sessions come and go while a person edits, and any one step may be the daemon's last."""

    sessions = st.sampled_from("abc")
    mishaps = st.none() | st.tuples(st.integers(0, 40), st.sampled_from(["kill", "full", "edit"]))

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Folder(Path(self.scratch.name))
        self.live = set()
        self.theirs = None
        self.edits = self.mishaps_met = 0

    @initialize(content=st.none() | st.sampled_from([c for c in SAVED.values() if len(c) < 999]))
    def begin(self, content):
        self.theirs = content
        if content is not None:
            self.folder.file.write_bytes(content)

    @rule(by_rename=st.booleans())
    def edit(self, by_rename):
        file = self.folder.file
        if not file.exists() and self.theirs is not None:
            return
        self.edits += 1
        line = b"edit %d\n" % self.edits
        content = (file.read_bytes() if file.exists() else b"") + line
        if by_rename:
            file.with_name("saving").write_bytes(content)
            file.with_name("saving").rename(file)
        else:
            file.write_bytes(content)
        self.theirs = (self.theirs or b"") + line

    @rule(session=sessions, prompt=st.sampled_from([PROMPT, "CODEWORD too"]), mishap=mishaps)
    def acquire(self, session, prompt, mishap):
        def start():
            self.folder.leases.acquire_block(session, prompt)
            assert self.folder.file.read_bytes().count(b"(here while") == self.quoted() + 1
            self.folder.leases.acquire_folder(session, f".claude/skills/{session}", LeaseKind.SKILL)
            self.live.add(session)

        self.attempt(start, mishap)

    @precondition(lambda self: self.live)
    @rule(session=sessions, mishap=mishaps)
    def release(self, session, mishap):
        self.live.discard(session)
        self.attempt(self.recover, mishap)

    def recover(self):
        return self.folder.leases.recover(self.live.__contains__)

    def quoted(self):
        return (self.theirs or b"").count(b"(here while")

    def attempt(self, action, mishap):
        steps = itertools.count()
        dead = False

        def tripping(real):
            def call(*arguments, **options):
                nonlocal dead
                if mishap and next(steps) == mishap[0]:
                    self.mishaps_met += 1
                    if mishap[1] == "full":
                        raise OSError(errno.ENOSPC, "No space left on device")
                    if mishap[1] == "edit":
                        self.edit(by_rename=mishap[0] % 2)
                    dead = mishap[1] == "kill"
                if dead:  # for good: a killed process runs no `finally` either
                    raise Killed
                return real(*arguments, **options)

            return call

        calls = ("fsync", "fchown", "mkdir", "rmdir", "unlink")
        points = [(Journal, "_change"), (files, "renameat2"), *((os, name) for name in calls)]
        with ExitStack() as patches, suppress(Killed, OSError):
            for owner, name in points:
                patches.enter_context(
                    mock.patch.object(owner, name, tripping(getattr(owner, name)))
                )
            action()
        if not self.live.issuperset(self.holders()) or mishap:
            if mishap and mishap[1] == "kill" and mishap[0] % 2:
                self.edit(by_rename=False)  # while the daemon is down
            assert self.recover()

    def holders(self):
        return {hold.session for hold in self.folder.journal.holds("app")}

    @invariant()
    def every_byte_of_the_persons_is_there(self):
        blocks = [b.encode() for entry in self.folder.leases.block_entries() for b in entry.blocks]
        content = self.folder.file.read_bytes() if self.folder.file.exists() else b""
        assert markers.remove_all(content, blocks) == (self.theirs or b"")
        assert self.folder.counts().get("AGENTS.md", 0) == len(self.live)

    def teardown(self):
        self.live.clear()
        assert self.recover() and self.folder.journal.projects() == []
        assert self.folder.names() == ([] if self.theirs is None else ["AGENTS.md"])
        assert self.theirs is None or self.folder.file.read_bytes() == self.theirs
        os.close(self.folder.root)
        self.scratch.cleanup()


@pytest.mark.parametrize("content", [None, b"mine\n"])
@pytest.mark.parametrize("kind", ["kill", "full", "edit"])
def test_a_mishap_at_each_step_in_turn_loses_no_byte(kind, content):
    for step in itertools.count():
        machine = Sharing()
        machine.begin(content)
        machine.acquire("a", PROMPT, (step, kind))
        machine.every_byte_of_the_persons_is_there()
        machine.acquire("a", "CODEWORD too", None)
        machine.release("a", (step, kind))
        machine.every_byte_of_the_persons_is_there()
        machine.teardown()
        if not machine.mishaps_met:
            break
    assert step > 20


TestNoCrashOrEditLosesAByte = Sharing.TestCase
TestNoCrashOrEditLosesAByte.settings = settings(max_examples=80, stateful_step_count=12, **SEEDED)
