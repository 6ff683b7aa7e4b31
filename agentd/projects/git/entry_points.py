"""The config files that a session's git reads, whichever build of git it is.

Each of three ways leads to SETTINGS, and any one is enough:

    /etc/gitconfig          the distribution's git reads it, whatever its environment
    GIT_CONFIG_SYSTEM       for a git that was built for another prefix, such as conda's
    ~/.config/git/config    for that git, under a program that drops the variable

SETTINGS has the host's settings. In the project's repository, and in no other, it adds our filters.
"""

from collections.abc import Iterator

from agentd.projects.git import FOLDER, literal
from agentd.projects.git.settings import HostSettings, Setting, render

SETTINGS = f"{FOLDER}/settings"
SYSTEM = f"{FOLDER}/system"
HOME_CONFIG = f"[include]\n\tpath = {SETTINGS}\n"


def files(
    host: HostSettings, git_dir: str | None, *, read_only: bool = False, hides: bool = False
) -> dict[str, str]:
    """By their names in FOLDER. `git_dir` is the repository that gets our filters, if any."""
    allowed = host.allowed()
    cleaners = list(_cleaners(allowed, read_only=read_only)) if read_only or hides else []
    # Git prefers a filter's long-running process to its `clean`, and a key cannot be unset.
    per_file = {cleaner.subsection for cleaner in cleaners}
    allowed = [s for s in allowed if s.key != "filter.*.process" or s.subsection not in per_file]
    patterns = {"excludesFile": host.ignore, "attributesFile": host.attributes}
    patterns = {key: f"{text}\n" for key, text in patterns.items() if text}
    allowed += (Setting("core", None, key, f"{FOLDER}/{key}") for key in patterns)
    if git_dir:
        condition = f"gitdir:{literal(git_dir)}"
        allowed.append(Setting("includeIf", condition, "path", f"{FOLDER}/project"))
    return patterns | {
        # The variable replaces a git's own system file, which may name its certificates.
        "system": render([_include("%(prefix)/etc/gitconfig"), _include(SETTINGS)]),
        "settings": render(allowed),
        "project": render([*cleaners, _include(f"{FOLDER}/config")]),
    }


def _include(path: str) -> Setting:
    return Setting("include", None, "path", path)


def _cleaners(settings: list[Setting], *, read_only: bool) -> Iterator[Setting]:
    """The repository's attributes outrank ours, so its filters must pass over hidden files too."""
    for setting in settings:
        if setting.key == "filter.*.clean" and (command := setting.value):
            if read_only and setting.subsection == "lfs":
                command = f"/bin/sh {FOLDER}/lfs-pointer"
            wrapped = f"/bin/sh {FOLDER}/if-masked %f || {{ {command}\n}}"
            yield Setting("filter", setting.subsection, "clean", wrapped)
