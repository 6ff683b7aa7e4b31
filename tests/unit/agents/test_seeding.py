import json
import os

import pytest

from agentd.agents.seeding import seed

ME = (os.getuid(), os.getgid())
DEFAULTS = {"onboarded": True, "projects": {"/p": {"trusted": True}}}


def test_a_missing_file_is_made_private(tmp_path, folder):
    assert seed(folder, ME, "a/b.json", DEFAULTS) is None
    assert json.loads((tmp_path / "a/b.json").read_text()) == DEFAULTS
    assert (tmp_path / "a/b.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_persons_own_values_and_mode_stay(tmp_path, folder, start):
    file = tmp_path / "s.json"
    file.write_bytes(start + b'{"theme": "dark",\r\n"projects": {"/p": {"trusted": false}}}')
    file.chmod(0o640)
    seed(folder, ME, "s.json", DEFAULTS)
    expected = {"theme": "dark", "projects": {"/p": {"trusted": False}}, "onboarded": True}
    assert json.loads(file.read_text()) == expected
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_file_that_lacks_nothing_is_not_rewritten(tmp_path, folder):
    (tmp_path / "s.json").write_text(json.dumps(DEFAULTS))
    assert seed(folder, ME, "s.json", DEFAULTS) is None
    assert (tmp_path / "s.json").read_text() == json.dumps(DEFAULTS)


@pytest.mark.parametrize("content", ["// mine\n{}", '{"cut', "[]", "[" * 5000])
def test_a_file_that_cannot_be_parsed_is_left_alone(tmp_path, folder, content):
    (tmp_path / "s.json").write_text(content)
    assert "JSON" in seed(folder, ME, "s.json", DEFAULTS)
    assert (tmp_path / "s.json").read_text() == content


def test_nothing_is_written_through_a_link_or_into_a_fifo(tmp_path, folder):
    (tmp_path / "target").write_text("{}")
    (tmp_path / "link.json").symlink_to("target")
    os.mkfifo(tmp_path / "fifo.json")
    assert seed(folder, ME, "link.json", DEFAULTS)
    assert seed(folder, ME, "fifo.json", DEFAULTS)
    assert (tmp_path / "target").read_text() == "{}"
    assert (tmp_path / "link.json").is_symlink()
    assert (tmp_path / "fifo.json").is_fifo()


def test_deep_nesting_does_not_make_the_file_grow(tmp_path, folder):
    nested = '{"a":' + "[" * 500 + "0," * 5000 + "0" + "]" * 500 + "}"
    (tmp_path / "s.json").write_text(nested)
    assert seed(folder, ME, "s.json", DEFAULTS) is None
    assert len(nested) < (tmp_path / "s.json").stat().st_size < 2 * len(nested)
