"""Which of a session's guarded paths get a private copy, and which stay read-only."""

import os
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from agentd.confine.plan import Access, File, Redirect, Step
from agentd.errors import TooLarge
from agentd.features.workspace import guard_rules
from agentd.projects import git, tree
from agentd.projects.folders import Opened
from agentd.projects.git import folders as git_folders
from agentd.projects.git import layout
from agentd.projects.git.guarded import CONFIGS, is_repository
from agentd.projects.git_config import Configs
from agentd.projects.guard_mounts import HELD, GuardKind, GuardScan, Rules, hidden_paths
from agentd.projects.guard_steps import held_folder
from agentd.projects.held import folders, stand_ins
from agentd.projects.held.config import HeldConfig
from agentd.projects.held.store import CONFIG, MOUNT, STAND_INS, Guarded, HeldStore
from agentd.sessions.records import Note


@dataclass(frozen=True)
class Holding:
    """One session's held paths. It is stored with the session's record."""

    checkout: str
    """On the host."""
    target: str
    guarded: tuple[Guarded, ...] = ()
    trust: tuple[str, ...] = ()
    mount_points: dict[str, bool] = field(default_factory=dict)
    """Paths in the copies on which the session has a mount, and whether each is a folder."""
    skipped: tuple[str, ...] = ()
    """Folders inside held ones for which the session sees the project's own."""
    ignored: tuple[str, ...] = ()
    """Mount points that git would try to remove."""
    repository: str | None = None
    git_dir: str | None = None
    known: tuple[str, ...] = ()
    """The repository's configs and unsearched folders at the start. Any other may be new."""

    def in_checkout(self, guarded: Guarded) -> bool:
        return guarded.root == self.checkout

    @property
    def in_work_tree(self) -> list[Guarded]:
        return [one for one in self.guarded if one.is_in_work_tree(self.checkout)]

    def could_have_made(self, guarded: Guarded) -> bool:
        """In a linked worktree, the other checkouts' submodules and state are read-only."""
        if not {guarded.host_path, *tree.ancestors(guarded.host_path)}.isdisjoint(self.known):
            return False
        if self.git_dir is None or tree.under(guarded.host_path, self.git_dir):
            return True
        top = guarded.path.partition("/")[0]
        was_there = any(tree.under(path, f"{guarded.root}/{top}") for path in self.known)
        return not (top == "worktrees" or was_there)

    def without(self, failed: Iterable[Guarded]) -> "Holding":
        left_out = set(failed)
        return replace(self, guarded=tuple(one for one in self.guarded if one not in left_out))

    def with_mounts(
        self, root: int, rules: Rules, scan: GuardScan, unguarded: tuple[str, ...]
    ) -> "Holding":
        """`unguarded` names the folders that profiles leave open inside their own."""
        inner = [mount for mount in scan.in_copies if mount.kind is not GuardKind.PIN]
        points = {mount.path: tree.is_folder(root, mount.path) for mount in inner}
        real = [one.path for one in inner if one.kind in (GuardKind.OPEN, GuardKind.SEALED)]
        # One that is missing may appear, and is then mounted too.
        opened = [name.rstrip("/") for name in rules.unprotect if name.endswith(unguarded)]
        empty = (
            mount.path
            for mount in scan.mounts
            if not mount.is_writable
            and tree.is_folder(root, mount.path)
            and not tree.children(root, mount.path, most=1)
        )
        return replace(
            self,
            mount_points=points,
            skipped=(*opened, *filter(points.get, real)),
            ignored=(*opened, *empty),
        )


HOLDING = Note("holding", Holding)


def choose(
    folder: Opened, target: str, rules: Rules, shown: Container[str], store: HeldStore
) -> Holding:
    """What is guarded for an agent or for git, unless it has a protected or hidden path.

    A linked worktree's repository counts only if it is among the host paths that are `shown`.
    """
    root = folder.descriptor
    sealed = guard_rules.NAMED, guard_rules.UNSEARCHED
    named = [name for name, why in rules.protect.items() if why in sealed]
    protected, hidden = _resolved(root, named), hidden_paths(root, rules)
    closed = [*protected, *hidden]
    found: dict[str, Guarded] = {}
    for name in tree.possible(root, rules.protect):
        path = tree.resolve(root, name).path
        if path is None or not tree.status(root, path) or _overlaps(path, closed):
            continue
        if tree.is_folder(root, path):
            found[path] = Guarded(folder.path, path, is_folder=True)
        elif rules.protect[name] == guard_rules.GIT and os.path.basename(name) in CONFIGS:
            found[path] = Guarded(folder.path, path, is_folder=False)
    guarded = [one for path, one in found.items() if not found.keys() & tree.ancestors(path)]
    # Each of the store's two folders serves many paths, and would give a hidden one away.
    stored = [state.guarded.path for state in store.states()] if hidden else []
    served = [*stored, *_resolved(root, rules.protect)] if hidden else []
    secret = [path for path in served if _overlaps(path, hidden)]
    if any(map(_is_config, [*closed, *secret])):
        guarded = [one for one in guarded if one.is_folder]
    if any(not tree.under(path, ".git") for path in secret):
        guarded = [one for one in guarded if not one.is_in_work_tree(folder.path)]
    holding = Holding(folder.path, target, tuple(guarded), rules.trust)
    with ExitStack() as opened:
        repository = layout.find(folder, opened) if is_repository(root) else None
        if repository and repository.common.path not in shown:
            is_inside = tree.under(repository.common.path, folder.path)
            repository = repository if is_inside else None
        return _with_repository(holding, repository, rules)


def in_rules(rules: Rules, holding: Holding, store: HeldStore) -> Rules:
    inside = list(filter(holding.in_checkout, holding.guarded))
    return replace(
        rules,
        held_folders={g.path: str(folders.copy_of(store, g)) for g in inside if g.is_folder},
        held_configs={g.path: HeldConfig(store, g).seen_as for g in inside if not g.is_folder},
    )


def steps(holding: Holding, store: HeldStore, access: Access, until: ExitStack) -> Iterator[Step]:
    """What held paths need outside the checkout."""
    why = "what git needs of your held changes"
    if not all(one.is_folder for one in holding.guarded):
        yield held_folder(f"{MOUNT}/{CONFIG}", str(store.path / CONFIG), access, why, until)
    if holding.in_work_tree:
        yield held_folder(f"{MOUNT}/{STAND_INS}", str(store.path / STAND_INS), access, why, until)
        yield File(f"{git.FOLDER}/stand-in", stand_ins.script(holding.checkout), why)
    for guarded in holding.guarded:
        if not holding.in_checkout(guarded):
            yield step(holding, guarded, store, access, until)


def step(
    holding: Holding, guarded: Guarded, store: HeldStore, access: Access, until: ExitStack
) -> Step:
    """For a path of git's. The repository of a linked worktree is shown at its host path."""
    target = guarded.host_path
    if tree.under(target, holding.checkout):
        target = holding.target + target.removeprefix(holding.checkout)
    why = f"{guard_rules.GIT}; {HELD}"
    if guarded.is_folder:
        return held_folder(target, str(folders.copy_of(store, guarded)), access, why, until)
    return Redirect(target, HeldConfig(store, guarded).seen_as, why)


def of_repository(repository: str, root: int) -> tuple[list[Guarded], list[str]]:
    """The configs and hooks in git's open folder `root`, and the host paths that may hold more."""
    inner = git_folders.find(Configs(root), "")
    paths = [f"{git_dir}/config.worktree" for git_dir in inner.worktrees]
    paths += [
        os.path.join(d, name) for d in ("", *inner.submodules) for name in (*CONFIGS, "hooks")
    ]
    present = [
        Guarded(repository, path, is_folder=os.path.basename(path) == "hooks")
        for path in paths
        if tree.status(root, path)
    ]
    return present, [f"{repository}/{folder}" for folder in inner.unsearched]


def _with_repository(holding: Holding, found: layout.Layout | None, rules: Rules) -> Holding:
    if found is None or rules.lifts(".git/modules"):
        return holding
    common = found.common
    present, unsearched = of_repository(common.path, common.descriptor)
    if found.git_dir != common.path and _overlaps(found.git_dir, unsearched):
        cause = f"{common.path}/worktrees cannot be searched for git's hooks and config"
        raise TooLarge("folder_too_large", cause, "remove what is unused there, outside agentd")
    known = (*(one.host_path for one in present), *unsearched)
    holding = replace(holding, repository=common.path, git_dir=found.git_dir, known=known)
    if found.git_dir == common.path or rules.protect.get(".git") != guard_rules.GIT:
        return holding
    own = (
        one for one in present if "/" not in one.path or tree.under(one.host_path, found.git_dir)
    )
    return replace(holding, guarded=(*holding.guarded, *own))


def _resolved(root: int, names: Iterable[str]) -> list[str]:
    return [path for name in names if (path := tree.resolve(root, name).path)]


def _overlaps(path: str, others: Iterable[str]) -> bool:
    return any(tree.under(path, other) or tree.under(other, path) for other in others)


def _is_config(path: str) -> bool:
    return tree.under(path, ".git") and os.path.basename(path) in (".git", *CONFIGS)
