import json
import tomllib

import pytest

from agentd.agents.catalog import Catalog
from agentd.agents.profile import Fragment
from agentd.agents.setup import Setup
from agentd.errors import Invalid, NotFound

AWKWARD = "a \"quote\", a \\, {{token}}, \x7f, ''' and 漢字 😀\nsecond line"


def test_an_override_changes_only_the_keys_that_it_names(tmp_path, catalog):
    (tmp_path / "claude.toml").write_text('hosts = ["example.org"]\nlaunch.env.EXTRA = "1"')
    shipped, changed = catalog.get("claude"), Catalog(tmp_path).get("claude")
    assert changed.hosts == ("example.org",)
    assert changed.launch.env == shipped.launch.env | {"EXTRA": "1"}
    assert changed.states == shipped.states


def test_a_profile_saved_with_a_bom_and_crlf_is_read(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfcommand = "mine"\r\nverified = true')
    assert Catalog(tmp_path).get("mine").command == "mine"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"hots = []", "hots"),
        (b"command = ", "mine.toml"),
        (b"\xff\xfe", "utf-8"),
        (b'command = "../x"', "command"),
        (b'[[states]]\nstate = "idle"\nscreen = "("', "states.0.screen"),
        (b'launch.files."/usr/x" = ""', "beneath /etc"),
        (b'launch.seeds."../x" = {}', "relative path"),
    ],
)
def test_a_broken_profile_is_refused_with_the_fault(tmp_path, content, named):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(Invalid, match=named):
        Catalog(tmp_path)


def test_an_unknown_agent_gets_the_known_ones(catalog):
    with pytest.raises(NotFound) as refusal:
        catalog.get("../claude")
    assert "claude, codex" in refusal.value.remedy


def test_only_the_clis_that_cannot_be_tested_are_unverified(catalog):
    assert [profile.name for profile in catalog.all() if not profile.verified] == ["cursor", "muse"]


def test_no_profile_puts_a_token_into_argv(catalog):
    for profile in catalog.all():
        for fragment in profile.providers.values():
            setup = Setup()
            setup.add(fragment, url="http://127.0.0.1:1", token="TOKEN-VALUE")
            assert "TOKEN-VALUE" in setup.env.values()
            assert not any("TOKEN-VALUE" in argument for argument in setup.args)


@pytest.mark.parametrize(("name", "parse"), [("x.toml", tomllib.loads), ("x.json", json.loads)])
def test_fragments_share_a_file_and_text_stays_text(name, parse):
    path = f"/etc/{name}"
    setup = Setup(cwd=AWKWARD, token="secret")
    setup.add(Fragment(files={path: {"table": {"{{cwd}}": [True, 1]}}}))
    setup.add(Fragment(files={path: {"table": {"text": "{{text}}"}}}), text=AWKWARD)
    assert parse(setup.files()[path].decode()) == {"table": {AWKWARD: [True, 1], "text": AWKWARD}}


def test_a_later_fragments_array_replaces_an_earlier_one_unless_that_is_kept():
    def fragment(**arrays):
        return Fragment(files={"/etc/x.json": {k: [{"of": of}] for k, of in arrays.items()}})

    setup = Setup()
    setup.add(fragment(models="provider"))
    setup.add_and_keep(fragment(hooks="read_only", others="read_only"))
    setup.add(fragment(models="launch", hooks="launch"))
    assert json.loads(setup.files()["/etc/x.json"]) == {
        "models": [{"of": "launch"}],
        "hooks": [{"of": "read_only"}, {"of": "launch"}],
        "others": [{"of": "read_only"}],
    }


def test_an_unknown_placeholder_is_named():
    with pytest.raises(Invalid, match="nonsense"):
        Setup().add(Fragment(args=("{{nonsense}}",)))
