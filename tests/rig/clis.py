"""Pinned installs of the real agent CLIs, kept between runs.

`python -m tests.rig.clis [NAME...]` installs them ahead of the tests. Each has a prefix of its
own, with the command in `bin/`. No package's install script is run.
"""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.rig.network import host_network

# Not in root's home: a login can be granted only what it could walk to.
CACHE = Path(os.environ.get("AGENTS_CACHE") or "/var/cache/agentd-tests")
STAND_INS = Path(__file__).with_name("stand_ins")
NODE_VERSION = "24.16.0"  # Pi needs 22.19, which is more than Debian has
HUSKY = "husky@9.1.7"
OIDC_PROVIDER = "oidc-provider@9.16.1"
MS_AGENT = "ms-agent==1.6.0"
MS_AGENT_NEEDS = (
    "aiohttp python-dotenv json5 markdown mcp<2 modelscope omegaconf openai requests pillow numpy "
    "loguru"
)
FROM_CONDA = {"git": "2.56.0", "tmux": "3.6a", "temporalio-cli": "1.7.0"}
"""Programs that Debian lacks, or that are also tested in a newer build than its own."""
ADAPTERS = {"claude": "claude-agent-acp", "codex": "codex-acp", "pi": "pi-acp"}
ARCH = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]


@dataclass(frozen=True)
class Pin:
    name: str
    spec: str
    native: str = ""

    @property
    def package(self):
        return self.spec.rpartition("@")[0]

    @property
    def command(self):
        """A second pin of a CLI is named COMMAND@MAJOR."""
        return self.name.partition("@")[0]

    @property
    def version(self):
        return self.spec.rpartition("@")[2]


def _read_pins():
    lines = Path(__file__).with_name("clis.txt").read_text().splitlines()
    pins = [
        Pin(*line.format(arch=ARCH).split()) for line in lines if line and not line.startswith("#")
    ]
    return {pin.name: pin for pin in pins}


PINS = _read_pins()


def command(name):
    """The path of a CLI's command, installed first if need be."""
    pin = PINS[name]
    prefix = _cached(f"{name}-{pin.version}", lambda prefix: _install(pin, prefix))
    return prefix / "bin" / pin.command


def from_conda(name):
    """The path of conda-forge's build of a program, installed first if need be."""
    if not shutil.which("micromamba"):
        import pytest  # only here: `make test` runs this file before it has installed pytest

        pytest.skip(f"conda-forge's {name} is installed with micromamba, which is not on PATH")
    package = f"{name}={FROM_CONDA[name]}"
    prefix = _cached(package.replace("=", "-"), lambda prefix: _conda_install(package, prefix))
    return prefix / "bin" / {"temporalio-cli": "temporal"}.get(name, name)


def ms_agent():
    """ms-agent without the 6 GB of libraries that it declares and does not need here."""
    return _cached(MS_AGENT.replace("==", "-"), _install_ms_agent) / "bin" / "ms-agent"


def husky():
    """The folder of the package."""
    return _cached(HUSKY, lambda prefix: _npm_install(HUSKY, prefix)) / "node_modules/husky"


def oidc_provider():
    """The folder in which Node finds the package."""
    return _cached(OIDC_PROVIDER, lambda prefix: _npm_install(OIDC_PROVIDER, prefix))


def node():
    return _cached(f"node-{NODE_VERSION}", _install_node) / "bin" / "node"


def search_path(*names):
    """The PATH of a person who has installed these CLIs."""
    folders = [command(name).parent for name in names]
    return os.pathsep.join(map(str, [*folders, node().parent, "/usr/bin", "/bin"]))


def search_path_for_chat(name):
    """The same for one CLI, and its adapter if it needs one."""
    return search_path(name, *([ADAPTERS[name]] if name in ADAPTERS else []))


def _cached(name, install):
    prefix = CACHE / name
    done = prefix / ".installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            if prefix.exists():
                shutil.rmtree(prefix)
            with host_network():
                install(prefix)
            done.touch()
    return prefix


def _run(*argv, path=os.environ["PATH"]):
    # Sessions run as other uids, which must be able to read what is installed.
    environment = {**os.environ, "PATH": path}
    subprocess.run(argv, env=environment, umask=0o022, stdin=subprocess.DEVNULL, check=True)


def _npm_install(spec, prefix, *more_flags, path=os.environ["PATH"]):
    flags = [
        *more_flags,
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
        "--loglevel=error",
    ]
    _run(shutil.which("npm") or "npm", "install", *flags, "--prefix", prefix, spec, path=path)
    (prefix / "bin").mkdir()


def _conda_install(package, prefix):
    _run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package)


def _install_node(prefix):
    if shutil.which("micromamba"):
        _conda_install(f"nodejs={NODE_VERSION}", prefix)
    else:
        _npm_install(f"node-linux-{ARCH}@{NODE_VERSION}", prefix)
        (prefix / "bin/node").symlink_to(f"../node_modules/node-linux-{ARCH}/bin/node")


def _install_ms_agent(prefix):
    _run("/usr/bin/python3", "-m", "venv", prefix)
    _run(prefix / "bin/pip", "install", "--quiet", *MS_AGENT_NEEDS.split())
    _run(prefix / "bin/pip", "install", "--quiet", "--no-deps", MS_AGENT)


def _install(pin, prefix):
    if pin.native:
        _npm_install(pin.spec, prefix)
        target = f"{pin.package}/{pin.native}"
    else:  # npm chooses optional dependencies by the Node that it runs on
        # An adapter's optional dependency is a second copy of its CLI.
        flags = ["--omit=optional"] if pin.name in ADAPTERS.values() else []
        _npm_install(pin.spec, prefix, *flags, path=f"{node().parent}:{os.environ['PATH']}")
        target = f".bin/{pin.name}"
    (prefix / "bin" / pin.command).symlink_to(f"../node_modules/{target}")
    (prefix / "bin" / pin.command).chmod(0o755)  # some packages leave that to their install script


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        for installed in pool.map(command, sys.argv[1:] or PINS):
            print(installed)
    if not sys.argv[1:]:
        print(oidc_provider())
    if shutil.which("micromamba") and not sys.argv[1:]:
        for program in FROM_CONDA:
            print(from_conda(program))
