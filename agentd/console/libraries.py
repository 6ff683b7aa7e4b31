"""The browser libraries, which npm fetches from whichever registry it is set up to use.

Their archives are kept as they came, and are checked against the pins each time that they are read.
`python -m agentd.console.libraries` fetches them ahead of the console's first start.
"""

import base64
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from agentd.errors import AgentdError, Unavailable

_FETCH_TIMEOUT = 120


@dataclass(frozen=True)
class Library:
    spec: str
    sha512: str
    """As `npm view SPEC dist.integrity` prints it."""
    files: tuple[str, ...]
    """Each is served as /vendor/ and its last name."""

    @property
    def archive(self) -> str:
        """The name that `npm pack` gives it."""
        return self.spec.removeprefix("@").replace("/", "-").replace("@", "-") + ".tgz"

    def matches(self, archive: bytes) -> bool:
        return hashlib.sha512(archive).digest() == base64.b64decode(self.sha512)


LIBRARIES = (
    Library(
        "@xterm/xterm@6.0.0",
        "TQwDdQGtwwDt+2cgKDLn0IRaSxYu1tSUjgKarSDkUM0ZNiSRXFpjxEsvc/Zgc5kq5omJ+V0a8/kIM2WD3sMOYg==",
        ("lib/xterm.mjs", "css/xterm.css"),
    ),
    Library(
        "@xterm/addon-fit@0.11.0",
        "jYcgT6xtVYhnhgxh3QgYDnnNMYTcf8ElbxxFzX0IZo+vabQqSPAjC3c1wJrKB5E19VwQei89QCiZZP86DCPF7g==",
        ("lib/addon-fit.mjs",),
    ),
)


def load() -> dict[str, bytes]:
    """The files to serve, by name. What is not on this host yet is fetched."""
    files = {}
    for library in LIBRARIES:
        with tarfile.open(fileobj=io.BytesIO(_kept(library) or _fetch(library))) as archive:
            for path in library.files:
                member = archive.extractfile(f"package/{path}")
                assert member
                files[PurePath(path).name] = member.read()
    return files


def _folders() -> tuple[Path, Path]:
    """The installation's, and the one for a person who may not write there."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(sys.prefix, "share/agentd"), Path(cache, "agentd")


def _kept(library: Library) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            if library.matches(archive := (folder / library.archive).read_bytes()):
                return archive
    return None


def _fetch(library: Library) -> bytes:
    shared, own = _folders()
    folder = shared if os.access(sys.prefix, os.W_OK) else own
    specs = " ".join(each.spec for each in LIBRARIES)
    remedy = f"install npm and set its registry, or put what `npm pack {specs}` makes in {folder}"
    argv = ["npm", "pack", "--ignore-scripts", "--loglevel=error", "--fetch-retries=0"]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # Without a prefix, npm would obey the .npmrc of a project further up.
            argv += [f"--prefix={scratch}", library.spec]
            subprocess.run(
                argv, cwd=scratch, capture_output=True, check=True, timeout=_FETCH_TIMEOUT
            )
            fetched = Path(scratch, library.archive)
            if not library.matches(archive := fetched.read_bytes()):
                cause = f"the registry's {library.spec} does not have the pinned hash"
                raise Unavailable("bad_library", cause, "check `npm config get registry`")
            fetched.chmod(0o644)
            fetched.replace(folder / library.archive)
            return archive
    except subprocess.CalledProcessError as error:
        why = " ".join(error.stderr.decode(errors="replace").split())[:300]
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    raise Unavailable("no_library", f"cannot fetch {library.spec}: {why}", remedy)


if __name__ == "__main__":
    try:
        load()
    except AgentdError as failure:
        sys.exit(f"{failure.cause}\n{failure.remedy}")
