import subprocess

import pytest

from agentd.gateway.packages import Packages

PIP = """[global]
index_url = https://me:hunter2@pip.example.org/simple
extra-index-url =
    http://extra.example.org:8080/simple
    file:///wheels
trusted-host = extra.example.org"""
NPM = """; registry=https://old.example.org/
//npm.example.org/:_authToken=hunter2
@team:registry = "https://team.example.org/"
registry=https://npm.example.org/"""


async def ask(argv):
    return subprocess.run(argv, capture_output=True, text=True, cwd="/").stdout


async def indexes(folder, **environment):
    return await Packages({"HOME": str(folder), **environment}, ask, folder / "etc").indexes()


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_the_hosts_mirrors_are_passed_on_without_their_credentials(tmp_path, start, newline):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/pip.conf").write_text(start + PIP, newline=newline)
    (tmp_path / ".npmrc").write_text(start + NPM, newline=newline)
    found = await indexes(tmp_path)
    assert sorted(map(str, found.destinations)) == [
        "extra.example.org:8080",
        "npm.example.org:443",
        "pip.example.org:443",
        "team.example.org:443",
    ]
    assert found.environment["PIP_INDEX_URL"] == "https://pip.example.org/simple"
    assert found.environment["npm_config_@team:registry"] == "https://team.example.org/"
    assert "hunter2" not in str(found)

    overridden = await indexes(tmp_path, NPM_CONFIG_REGISTRY="https://other.example.org/")
    assert overridden.environment["npm_config_registry"] == "https://other.example.org/"


async def test_with_no_configuration_pip_names_its_index_and_its_file_host(tmp_path):
    found = await indexes(tmp_path, npm_config_registry="http://example.org")
    assert sorted(place.port for place in found.destinations) == [80, 443, 443]


async def test_a_broken_file_is_named_and_not_quoted(tmp_path):
    (tmp_path / "pip.conf").write_text("index-url = https://me:hunter2@example.org")
    found = await indexes(tmp_path, PIP_CONFIG_FILE=str(tmp_path / "pip.conf"))
    assert found.unreadable == (f"cannot use {tmp_path}/pip.conf: it is not in the INI format",)


@pytest.mark.parametrize("npmrc", ["", "prefix=~/global"])
async def test_the_npmrc_in_npms_prefix_is_read(tmp_path, npmrc):
    prefix = tmp_path / ("global" if npmrc else "nvm")
    for folder in (tmp_path / "nvm/bin", prefix / "etc"):
        folder.mkdir(parents=True)
    (tmp_path / "nvm/bin/node").touch(0o755)
    (tmp_path / ".npmrc").write_text(npmrc)
    (prefix / "etc/npmrc").write_text(NPM)
    found = await indexes(tmp_path, PATH=f"{tmp_path}/nvm/bin", PIP_INDEX_URL="http://example.org")
    assert found.environment["npm_config_registry"] == "https://npm.example.org/"


async def test_a_tool_that_does_not_answer_is_named_and_asked_again(tmp_path, monkeypatch):
    answers = ["https://npm.example.org/", ""]

    async def flaky(argv):
        return answers.pop()

    (tmp_path / "npm").touch(0o755)
    environment = {"PATH": str(tmp_path), "PIP_INDEX_URL": "http://example.org"}
    packages = Packages(environment, flaky, tmp_path / "etc")
    assert [(await packages.indexes()).unanswered for _ in range(2)] == [("npm",)] * 2
    monkeypatch.setattr("agentd.gateway.packages._ASK_AGAIN_AFTER", 0)
    assert [len((await packages.indexes()).destinations) for _ in range(2)] == [2, 2]
