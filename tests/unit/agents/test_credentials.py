import base64
import json
import os
from pathlib import Path

import pytest

from agentd.agents.catalog import Catalog
from agentd.agents.credentials import Credential
from agentd.agents.login_dir import LoginDir
from agentd.kernel.beneath import FOLDER, closing

LOGINS = {p.name: p.login for p in Catalog(Path("/nonexistent")).all() if p.login}
JWT = "x." + base64.urlsafe_b64encode(b'{"exp": 1900000000}').decode().rstrip("=") + ".y"
SAVED = {
    "claude": {"claudeAiOauth": {"refreshToken": "SPEND", "expiresAt": 1900000000000}},
    "codex": {"tokens": {"access_token": JWT, "refresh_token": "SPEND"}},
    "gemini": {"refresh_token": "SPEND", "expiry_date": 1900000000000},
    "pi": {"a": {"refresh": "SPEND", "expires": 1900000000000}, "b": {"expires": 2 * 10**12}},
}


def create(home, agent):
    login_dir = LoginDir(agent, LOGINS[agent])
    with closing(os.open(home, FOLDER)) as folder:
        login_dir.create(folder, (os.getuid(), os.getgid()))
    return login_dir


@pytest.mark.parametrize("agent", SAVED)
def test_a_lent_login_lacks_only_its_refresh_token(agent):
    text = json.dumps(SAVED[agent])
    credential = Credential.parse(LOGINS[agent], text.encode())
    assert json.loads(credential.lendable) == json.loads(text.replace("SPEND", ""))
    assert credential.expires_at == 1900000000


@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", b"\xff", b"[" * 100_000])
def test_what_is_no_object_is_no_login(content):
    assert Credential.parse(LOGINS["claude"], content) is None


@pytest.mark.parametrize("token", ["plain", "a.b.c", "a.W10.c", -1, float("inf"), None, {}])
def test_an_expiry_that_makes_no_sense_is_unknown(token):
    content = json.dumps({"tokens": {"access_token": token}}).encode()
    assert Credential.parse(LOGINS["codex"], content).expires_at is None


@pytest.mark.parametrize("agent", LOGINS)
def test_the_annex_leads_back_to_each_usual_place_but_the_credentials(tmp_path, agent):
    create(tmp_path, agent)
    login_dir = create(tmp_path, agent)
    links = [path for path in (tmp_path / login_dir.folder).rglob("*") if path.is_symlink()]
    assert {link.resolve() for link in links} == {tmp_path / path for path in LOGINS[agent].keeps}
    assert (tmp_path / login_dir.credential).read_bytes() == b""
    assert not (tmp_path / LOGINS[agent].credential).exists()


def test_the_annex_is_never_made_through_a_link(tmp_path):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    home.mkdir(), elsewhere.mkdir()
    (home / ".claude").symlink_to(elsewhere)
    create(home, "claude")
    (home / ".agentd").rename(home / "aside")
    (home / ".agentd").symlink_to(elsewhere)
    with pytest.raises(OSError):
        create(home, "claude")
    assert list(elsewhere.iterdir()) == []
