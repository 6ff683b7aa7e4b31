import tomllib

import pytest
import yaml

from agentd.gateway import mirrors
from agentd.gateway.packages import Packages

FILES = {
    "etc/conda/.condarc": "channels: [main]\nchannel_alias: https://old.example.org",
    ".condarc": """channel_alias: https://me:hunter2@conda.example.org/all
channels:
  - https://team.example.org/t/hunter2/tools  # with a token
  - /srv/channel
mirrored_channels:
  main: [http://near.example.org:8080/main, "file:///srv/main"]
proxy_servers: {https: "http://me:hunter2@proxy.example.org"}""",
    ".config/go/env": """GOPROXY=https://me:hunter2@go.example.org|file:///srv,go2.example.org,direct
GOFLAGS=-hunter2
GOPRIVATE=*.corp.example.org""",
    ".cargo/config.toml": """[source]
crates-io.replace-with = "between"
between.replace-with = "near"
near.registry = "sparse+https://me:hunter2@cargo.example.org/index/"
other = { registry = "https://other.example.org/index", replace-with = "vendored" }
vendored.directory = "/srv/vendor"
[registries.our-own]
index = "sparse+https://old.example.org/"
token = 'hunter2'""",
    ".m2/settings.xml": """<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://example.org/SETTINGS/1.2.0">
  <servers><server><id>near</id><password>hunter2</password></server></servers>
  <mirrors><mirror><id>near</id><mirrorOf>*</mirrorOf>
    <url> https://me:hunter2@maven.example.org/all </url></mirror></mirrors>
</settings>""",
    "etc/maven/settings.xml": """<settings><mirrors>
<mirror><id>near</id><mirrorOf>*</mirrorOf><url>https://old.example.org</url></mirror>
<mirror><id>no</id><url>http://0.0.0.0/</url><blocked>true</blocked></mirror>
</mirrors></settings>""",
}
OTHERS = {"PIP_INDEX_URL": "http://example.org", "npm_config_registry": "http://example.org"}


async def ask(argv):
    return f"channel_alias: https://{argv[0]}.example.org\n"


async def indexes(home, files, start="", newline="\n", **environment):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(start + text, newline=newline)
    return await Packages({"HOME": str(home), **OTHERS, **environment}, ask, home / "etc").indexes()


def hosts(found):
    return {str(place.host).removesuffix("example.org") for place in found.destinations} - {""}


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_each_tools_mirrors_are_passed_on_and_no_credential_is(tmp_path, start, newline):
    own = "sparse+https://own.example.org/"
    found = await indexes(tmp_path, FILES, start, newline, CARGO_REGISTRIES_OUR_OWN_INDEX=own)
    assert "hunter2" not in str(found) and found.unreadable == ()
    assert " ".join(sorted(hosts(found))) == "cargo. conda. go. go2. maven. near. other. own. team."
    assert yaml.safe_load(found.files[mirrors.CONDARC]) == {
        "channel_alias": "https://conda.example.org/all",
        "channels": ["https://team.example.org/tools", "main"],
        "mirrored_channels": {"main": ["http://near.example.org:8080/main"]},
    }
    assert found.environment["GOPROXY"] == "https://go.example.org|https://go2.example.org,direct"
    assert found.environment["GOPRIVATE"] == "*.corp.example.org"
    assert tomllib.loads(found.files[mirrors.CARGO_CONFIG]) == {
        "registries": {"our-own": {"index": own}},
        "source": {
            "crates-io": {"replace-with": "near"},
            "near": {"registry": "sparse+https://cargo.example.org/index/"},
            "other": {"registry": "https://other.example.org/index"},
        },
    }
    maven = found.files[mirrors.MAVEN_SETTINGS]
    assert "<url>https://maven.example.org/all</url>" in maven and "<blocked>true" in maven


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".condarc", "channels: [t/hunter2/tools]"),
        (".condarc", "mirrored_channels: {'https://me:hunter2@example.org/tools': [near]}"),
        (".config/go/env", "GOSUMDB=sum.example.org\thttps://me:hunter2@example.org/tools"),
    ],
)
async def test_a_credential_in_a_less_usual_place_is_left_out_too(tmp_path, name, text):
    found = await indexes(tmp_path, {name: text})
    given = str((found.files, found.environment))
    assert "tools" in given and "hunter2" not in given


async def test_a_host_with_no_mirrors_adds_nothing(tmp_path):
    found = await indexes(tmp_path, {".condarc": "changeps1: false", ".cargo/config.toml": ""})
    assert (hosts(found), found.files) == (set(), {})
    assert not {"GOPROXY", "GOSUMDB", "MAVEN_ARGS"} & found.environment.keys()


async def test_micromamba_is_asked_where_a_channel_with_only_a_name_is(tmp_path):
    assert hosts(await indexes(tmp_path, {}, CONDA_CHANNELS="one, two")) == {"micromamba."}


@pytest.mark.parametrize("name", [".condarc", ".cargo/config.toml", ".m2/settings.xml"])
async def test_a_broken_file_is_named_and_costs_only_its_own_tool(tmp_path, name):
    found = await indexes(tmp_path, FILES | {name: "[hunter2: {"})
    [cause] = found.unreadable
    assert cause.startswith(f"cannot use {tmp_path / name}: ") and "hunter2" not in cause
    assert len(found.files) == 2 and "go." in hosts(found)
