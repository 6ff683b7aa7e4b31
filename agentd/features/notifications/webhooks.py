"""Each person's own webhook. Its URL is a secret, so it is kept in a file, as the vault's are."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.kernel.folders import converge
from agentd.protocol import wire
from agentd.protocol.notifications import WebhookFormat


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    format: WebhookFormat
    kinds: tuple[str, ...] | None
    """None stands for all."""


class Webhooks:
    """By uid, which is never used again, so that nobody inherits a webhook with a name."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "webhooks"
        self._by_uid = {
            int(path.name): wire.decode(Webhook, json.loads(path.read_bytes()))
            for path in self._folder.glob("[0-9]*")
        }

    def uids(self) -> list[int]:
        return list(self._by_uid)

    def of(self, uid: int) -> Webhook | None:
        return self._by_uid.get(uid)

    def set(self, uid: int, webhook: Webhook) -> None:
        content = json.dumps(wire.encode(webhook)).encode()
        with closing(os.open(converge(self._folder, 0o700), FOLDER)) as folder:
            write_file(folder, str(uid), content, (os.geteuid(), os.getegid()))
        self._by_uid[uid] = webhook

    def remove(self, uid: int) -> None:
        (self._folder / str(uid)).unlink(missing_ok=True)
        del self._by_uid[uid]
