"""Files that people write: nvm's aliases, and git's configuration."""

import os

import pytest

from agentd.people import accounts, toolchains


@pytest.fixture
def nvm(tmp_path):
    for version in ("v18.2.0", "v20.9.0", "v20.10.0", "v200.0.0", "junk"):
        (tmp_path / "versions/node" / version).mkdir(parents=True)
    (tmp_path / "alias").mkdir()
    folder = os.open(tmp_path, os.O_PATH)
    yield lambda: toolchains.default_node(folder, ".")
    os.close(folder)


@pytest.mark.parametrize(
    ("alias", "version"),
    [
        (b"20\n", "v20.10.0"),
        (b"\xef\xbb\xbfv20.9\r\n", "v20.9.0"),
        (b"node", "v200.0.0"),
        (b"system\n", None),
        (b"../../etc/passwd", None),
    ],
)
def test_the_default_node_is_nvms(nvm, tmp_path, alias, version):
    (tmp_path / "alias/default").write_bytes(alias)
    assert nvm() == (version and f"./versions/node/{version}/bin")


def test_a_fifo_for_an_alias_blocks_nothing(nvm, tmp_path):
    os.mkfifo(tmp_path / "alias/default")
    assert "v200.0.0" in nvm()


@pytest.mark.parametrize(
    "text",
    [
        "[user]\n\tname = Some One\n\temail = one@example.org\n",
        '\ufeff[core]\r\n  bare\r\n[user]\r\n  name = "Some One" # me\r\n\temail=one@example.org',
    ],
)
def test_the_git_identity_is_the_accounts_own(tmp_path, text):
    (tmp_path / ".gitconfig").write_bytes(text.encode())
    own = accounts.UnixAccount("one", os.geteuid(), str(tmp_path))
    assert accounts.git_identity("one", own) == ("Some One", "one@example.org")

    linked_to_anothers = accounts.UnixAccount("two", os.geteuid() + 1, str(tmp_path))
    assert accounts.git_identity("two", linked_to_anothers)[0] == "two"
