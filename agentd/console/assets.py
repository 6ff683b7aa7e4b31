"""Scripts, styles and pictures. They are served from memory, as the console can open no file."""

import gzip
import hashlib
from collections.abc import Mapping
from pathlib import Path, PurePath

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}


def read_folder(name: str) -> dict[str, bytes]:
    """All the files beneath one of this package's folders."""
    top = Path(__file__).with_name(name)
    files = filter(Path.is_file, top.rglob("*"))
    return {str(path.relative_to(top)): path.read_bytes() for path in files}


class _Asset:
    def __init__(self, content: bytes, media_type: str) -> None:
        self._content, self._compressed = content, gzip.compress(content)
        self._type = media_type
        self._tag = f'W/"{hashlib.sha256(content).hexdigest()[:32]}"'

    def answer(self, request: Request) -> Response:
        # A browser keeps it, but asks whether it has changed: no script outlives an upgrade.
        headers = {"ETag": self._tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
        if self._tag in request.headers.get("If-None-Match", ""):
            return Response(None, 304, headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            headers["Content-Encoding"] = "gzip"
            return Response(self._compressed, 200, headers, self._type)
        return Response(self._content, 200, headers, self._type)


def route(prefix: str, files: Mapping[str, bytes]) -> Route:
    assets = {
        name: _Asset(content, media_type)
        for name, content in files.items()
        if (media_type := _TYPES.get(PurePath(name).suffix))
    }

    async def serve(request: Request) -> Response:
        asset = assets.get(request.path_params["name"])
        return asset.answer(request) if asset else PlainTextResponse("there is no such file", 404)

    return Route(prefix + "/{name:path}", serve)
