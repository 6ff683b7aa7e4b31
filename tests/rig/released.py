"""The commands of a released version, built from this repository's history."""

import subprocess
import sys
import sysconfig
from pathlib import Path

COMMITS = {"0.1.0": "d54b5b3", "0.2.0": "0bc797a1"}

_CHECKOUT = Path(__file__).parents[2]
_COMMANDS = {"agentd": "agentd.daemon", "agentctl": "agentd.ctl.main"}


def install(version, prefix):
    """Returns its `bin`. It has that version's package, and borrows our dependencies."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    git = ["git", "-c", f"safe.directory={_CHECKOUT}", "-C", _CHECKOUT]
    archive = subprocess.run([*git, "archive", COMMITS[version], "agentd"], capture_output=True)
    assert archive.returncode == 0, f"a shallow clone needs `git fetch --unshallow`: {archive}"
    subprocess.run(["tar", "-x", "-C", packages], input=archive.stdout, check=True)
    for name, module in _COMMANDS.items():
        script = prefix / "bin" / name
        script.write_text(f"#!{prefix}/bin/python\nfrom {module} import main\nexit(main())\n")
        script.chmod(0o755)
    return prefix / "bin"
