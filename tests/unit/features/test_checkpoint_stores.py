"""Handing a project's store from one person's worker to the next."""

from types import SimpleNamespace

from agentd.features.checkpoints.stores import Stores


def test_a_link_in_the_store_is_not_followed(tmp_path):
    folder, other = tmp_path / "stores/1", tmp_path / "other"
    folder.mkdir(parents=True)
    for file in (other, folder / "pack"):
        file.touch()
        file.chmod(0o644)
    (folder / "link").symlink_to(other)
    config = SimpleNamespace(parent_dir_mode=0o700)
    stores = SimpleNamespace(top=folder.parent, folder=lambda _: folder, config=config)
    Stores._hand_to(stores, SimpleNamespace(uid=65534, gid=65534), 1)
    found = [
        (info.st_uid, info.st_mode & 0o777) for info in (other.stat(), (folder / "pack").stat())
    ]
    assert found == [(0, 0o644), (65534, 0o600)]
