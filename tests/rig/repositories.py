"""Git repositories on the host, as a person's login would have made them."""

import subprocess

from tests.rig.daemon import give

_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.org" for role in ("AUTHOR", "COMMITTER")},
}


def git(folder, *arguments, stdin=None):
    """Run git as the folder's owner, and return what it printed."""
    owner = folder.stat().st_uid
    result = subprocess.run(
        ["git", "-C", folder, *arguments],
        env=_ENVIRONMENT,
        user=owner,
        group=owner,
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def commit_all(folder):
    """Make the folder a repository with all its files on `main`."""
    give(folder, folder.stat().st_uid)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=First")
    return folder
