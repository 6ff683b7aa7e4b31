"""What git takes commands from in a checkout, and so has to be guarded."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from agentd.projects import tree
from agentd.projects.folders import Opened
from agentd.projects.git import folders, layout, named_paths
from agentd.projects.git_config import Configs, Settings

CONFIGS = ("config", "config.worktree")


@dataclass
class GitGuards:
    paths: list[str] = field(default_factory=list)
    unsearched: list[str] = field(default_factory=list)
    """Folders that can only be guarded as a whole."""
    problems: dict[str, str] = field(default_factory=dict)
    """Each config that names something which cannot be guarded, with the cause."""
    missing: list[str] = field(default_factory=list)
    """Included files that are not there. A guard has nothing to stand on."""
    pointers: dict[str, str] = field(default_factory=dict)
    """Each submodule's `.git` file, and the git folder that it is for."""


def is_repository(root: int) -> bool:
    """An empty `.git` is none: it may be ours, and `git init` must be able to fill it."""
    try:
        return bool(tree.entries(root, ".git", most=1))
    except OSError:
        return tree.status(root, ".git") is not None


def in_git_dir(folder: str) -> list[str]:
    # commondir has no place in a main repository, but git would take hooks and config from there.
    return [f"{folder}/{name}" for name in ("hooks/", *CONFIGS, "commondir")]


def find(root: int, *, with_submodules: bool = True) -> GitGuards:
    configs, found = Configs(root), GitGuards()
    real = tree.resolve(root, ".git").path
    if real is None or not tree.is_folder(root, real):
        found.paths.append(".git")  # a pointer to a repository elsewhere
        for hooks in _hooks_of_linked(root):
            _add_named(found, configs, ".git/config", hooks)
        return found
    inner = folders.find(configs, real, with_submodules=with_submodules)
    found.unsearched = [f"{folder}/" for folder in inner.unsearched]
    for git_dir in (".git", *inner.submodules):
        found.paths += in_git_dir(git_dir)
    for git_dir in inner.worktrees:
        found.paths += [f"{git_dir}/{name}" for name in ("config.worktree", "commondir", "gitdir")]
    for git_dir in (real, *inner.submodules, *inner.worktrees):
        for config in (f"{git_dir}/{name}" for name in CONFIGS):
            _add_named(found, configs, config, configs.read(config))
    for git_dir in inner.registered:
        work_tree = named_paths.work_tree(configs, f"{git_dir}/config", {})
        if name := work_tree and named_paths.locate(root, work_tree, ".").name:
            found.pointers[f"{name}/.git"] = git_dir
    found.problems |= dict.fromkeys(configs.unread, "it is too large to read, so shorten it")
    return found


def _add_named(found: GitGuards, configs: Configs, config: str, settings: Settings) -> None:
    work_tree = named_paths.work_tree(configs, config, settings) if settings else None
    for one in named_paths.named_by(configs, config, settings, work_tree):
        if one.problem:
            found.problems[config] = f"it names {one.value[:80]!r}, and {one.problem}"
        elif one.name:
            found.paths.append(one.name)
            path = tree.resolve(configs.root, one.name).path
            if path and not one.name.endswith("/") and not tree.status(configs.root, path):
                found.missing.append(one.name)


def _hooks_of_linked(root: int) -> Iterator[Settings]:
    """A relative `core.hooksPath` means another folder in each worktree."""
    with ExitStack() as opened:
        if repository := layout.find(Opened.of(root), opened):
            common = Configs(repository.common.descriptor)
            own = os.path.relpath(repository.git_dir, repository.common.path)
            for config in ("config", f"{own}/config.worktree"):
                yield {named_paths.HOOKS: common.read(config).get(named_paths.HOOKS, ())}
