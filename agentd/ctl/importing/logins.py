"""Copying a login that exists outside agentd."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

from agentd.client import Client
from agentd.client.logins import LoginCalls
from agentd.ctl.options import search_path
from agentd.errors import Invalid, NotFound
from agentd.kernel.beneath import closing, read_file, read_handle
from agentd.protocol.logins import MAX_FILE, ImportLogin, LoginFiles, LoginInfo


def import_login(client: Client, agent: str, account: str | None, home: str | None) -> LoginInfo:
    if client.connection.act_as and not home:
        cause = f"that would give your own login to {client.connection.act_as}"
        raise Invalid("whose_login", cause, "name the home to import from, with --from")
    calls = LoginCalls(client.connection)
    files = calls.files(agent)
    credential = _read(files, files.credential, home)
    if credential is None:
        cause = f"there is no login to {agent} in {_locate(files, files.credential, home)}"
        remedy = "sign in without --import; with an API key, `agentctl home import` needs no login"
        raise NotFound("no_login", cause, remedy)
    done = calls.bring_in(agent, ImportLogin(credential, {}, account, search_path(client)))
    warning = "a login can be refreshed from one place only: sign in again for use outside agentd"
    return replace(done, notices=(*done.notices, warning))


def _locate(files: LoginFiles, path: str, home: str | None) -> Path:
    moved = None if home else os.environ.get(files.config_variable)
    if moved and PurePosixPath(path).is_relative_to(files.config_folder):
        return Path(moved, PurePosixPath(path).relative_to(files.config_folder))
    return Path(home or Path.home(), path)


def _read(files: LoginFiles, path: str, home: str | None) -> str | None:
    """Follows no link beneath `home`: its owner could link to a file that only the caller reads."""
    located = _locate(files, path, home)
    try:
        with closing(os.open(home or located, os.O_PATH)) as opened:
            content = read_file(opened, path, MAX_FILE) if home else read_handle(opened, MAX_FILE)
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        fault = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        remedy = "make it a plain UTF-8 file that you can read, or move it aside"
        raise Invalid("bad_import", f"cannot import {located}: {fault}", remedy) from None
