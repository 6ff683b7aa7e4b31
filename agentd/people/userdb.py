"""The slots' names for `ps` and `ls`, as drop-ins for nss-systemd. Nobody can log in as one."""

import grp
import json
import pwd
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentd.people.slots import Person
from agentd.protocol.userdb import SERVICE, our_drop_ins


def publish(folder: Path, people: Iterable[Person]) -> None:
    """Make agentd's drop-ins match `people`. Other programs' files in the folder are untouched."""
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    wanted = {name: record for person in people for name, record in _records(person)}
    for path in our_drop_ins(folder):
        if path.resolve().name not in wanted:
            path.unlink()
    for name, record in wanted.items():
        by_name = folder / name
        by_number = by_name.with_stem(str(record.get("uid", record["gid"])))
        if not by_name.exists():
            draft = folder / f".{SERVICE}"
            draft.write_text(json.dumps(record))
            draft.chmod(0o644)
            draft.rename(by_name)
        with suppress(FileExistsError):
            by_number.symlink_to(name)


def names_for(person: Person) -> tuple[str, str]:
    """The usual name starts with the person's, since `ps` shows only seven letters of it."""
    return f"{person.name}-agent", f"agentd-{person.uid}"


def _records(person: Person) -> Iterator[tuple[str, dict[str, object]]]:
    usual, fallback = names_for(person)
    name = fallback if _is_anothers(usual, person) else usual
    shared = {"gid": person.gid, "disposition": "system", "service": SERVICE}
    user = {
        "userName": name,
        "uid": person.uid,
        "realName": f"agentd sessions of {person.name}",
        "homeDirectory": "/",
        "shell": "/usr/sbin/nologin",
        "locked": True,
    }
    yield f"{name}.user", {**user, **shared}
    yield f"{name}.group", {"groupName": name, **shared}


def _is_anothers(name: str, person: Person) -> bool:
    for look_up in (pwd.getpwnam, grp.getgrnam):
        with suppress(KeyError):
            if look_up(name)[2] != person.uid:
                return True
    return False
