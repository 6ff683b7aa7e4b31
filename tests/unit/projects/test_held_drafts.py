"""A file that the daemon puts into a session's view has no draft there for `git add` to meet."""

import os

from agentd.kernel.beneath import FOLDER, closing
from agentd.projects.held import entries


def test_a_file_is_written_out_of_sight_and_appears_whole(tmp_path, monkeypatch):
    (view := tmp_path / "view").mkdir()
    rename, seen = os.rename, []

    def look_and_rename(*names, **folders):
        seen.append(os.listdir(view))
        rename(*names, **folders)

    monkeypatch.setattr(os, "rename", look_and_rename)
    with closing(os.open(view, FOLDER)) as root, closing(os.open(tmp_path, FOLDER)) as drafts:
        entries.put(root, "file", entries.Blob(b"whole"), (os.getuid(), os.getgid()), drafts=drafts)

    assert seen == [[]] and (view / "file").read_bytes() == b"whole"
    assert os.listdir(tmp_path) == ["view"]
