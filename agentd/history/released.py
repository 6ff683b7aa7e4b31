"""Checkpoints that version 0.1 stored, in a bare git repository for each person and project.

Each is a git tree of `files/`, and `facts`: folders, exact modes, and the names that were left out.
"""

import os
import subprocess
from typing import IO

from agentd.errors import Unavailable
from agentd.history.manifest import Entry, Manifest, Omitted
from agentd.history.store import Store


def is_released(tree: str) -> bool:
    return len(tree) == 40


def convert(store: Store, repository: str, trees: list[str]) -> list[str]:
    """Copy these snapshots into the store, and return their new names."""
    git = ["git", "-c", "safe.directory=*", f"--git-dir={repository}"]
    argv = [*git, "cat-file", "--batch"]
    blobs: dict[bytes, tuple[bytes, int]] = {}
    converted = []
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdin and reader.stdout
        pipes = reader.stdin, reader.stdout
        for tree in trees:
            facts = _read(*pipes, f"{tree}:facts".encode())
            listing = subprocess.check_output(
                [*git, "ls-tree", "-rz", "--full-tree", tree, "files"]
            )
            manifest: Manifest = {}
            for line in listing.split(b"\0")[:-1]:
                about, path = line.split(b"\t", 1)
                mode, _, blob = about.split()
                if blob not in blobs:
                    blobs[blob] = store.add_bytes(_read(*pipes, blob))
                manifest[os.fsdecode(path.removeprefix(b"files/"))] = _entry(mode, *blobs[blob])
            _add_facts(manifest, facts)
            converted.append(store.save(manifest))
    return converted


def _add_facts(manifest: Manifest, facts: bytes) -> None:
    for line in facts.split(b"\0")[:-1]:
        fact, _, raw = line.partition(b" ")
        path = os.fsdecode(raw)
        if fact.isdigit():
            file = manifest.get(path, Entry(0))
            manifest[path] = _entry(fact, file.digest, file.size)
        elif path != ".agentd-worktrees":
            manifest[path] = Entry(0, omitted=Omitted.UNKNOWN)


def _entry(octal: bytes, digest: bytes, size: int) -> Entry:
    entry = Entry(int(octal, 8), digest, size)
    return entry._replace(mode=entry.mode | 0o777) if entry.is_link else entry


def _read(requests: IO[bytes], answers: IO[bytes], name: bytes) -> bytes:
    requests.write(name + b"\n")
    requests.flush()
    header = answers.readline().split()
    if len(header) != 3:
        cause = "a checkpoint that agentd 0.1 stored is damaged"
        raise Unavailable("git_failed", cause, "choose another with --checkpoint")
    return answers.read(int(header[2]) + 1)[:-1]
