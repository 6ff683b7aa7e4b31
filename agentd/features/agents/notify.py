"""Telling the outside world that an agent waits for a human."""

import json
import ssl
import subprocess

import anyio
import structlog

from agentd.protocol.sessions import State
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.session import Session
from agentd.settings import Config

log = structlog.get_logger()

_TIMEOUT = 10.0
# A session can forge its state, and must not be able to flood anybody with it.
_MIN_INTERVAL = 5.0


class Notifier(SessionHooks):
    def __init__(self, config: Config) -> None:
        self._config = config

    async def monitor(self, session: Session) -> None:
        while True:
            await session.reaches([State.WAITING])
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._notify, session)
                await session.until(lambda: session.state is not State.WAITING)
                await anyio.sleep(_MIN_INTERVAL)

    async def _notify(self, session: Session) -> None:
        settings, record = self._config.settings.notify, session.record
        # Only names that agentd has checked. Nothing that the session wrote goes out.
        event = {
            "type": "session.waiting",
            "session": record.id,
            "name": record.name,
            "person": record.person,
            "project": record.project,
            "agent": record.request.agent,
            "text": f"{record.person}'s {record.name} in {record.project} is waiting for an answer",
        }
        if settings.command:
            await _run(settings.command, json.dumps(event))
        if settings.webhook:
            await _post(settings.webhook, json.dumps(event))


async def _run(command: tuple[str, ...], event: str) -> None:
    try:
        with anyio.fail_after(_TIMEOUT):
            await anyio.run_process(command, input=f"{event}\n".encode(), stdout=None, stderr=None)
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("the notify command failed", cause=str(error) or "it took too long")


async def _post(url: str, event: str) -> None:
    import httpx  # a quarter of a second that most daemons need not spend

    try:
        tls = httpx.create_ssl_context()
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as in the gateway, for a company's authority
        with anyio.fail_after(_TIMEOUT):
            async with httpx.AsyncClient(verify=tls) as client:
                headers = {"Content-Type": "application/json"}
                answer = await client.post(url, content=event, headers=headers)
    except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        # The error's text may quote the URL, which is often a secret.
        log.warning("the notify webhook failed", cause=type(error).__name__)
    else:
        if not answer.is_success:
            log.warning("the notify webhook failed", cause=f"HTTP {answer.status_code}")
