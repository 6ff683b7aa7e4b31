"""What an administrator asks of the daemon: doctor, reload, metrics and backups."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from agentd.api import audit
from agentd.api.daemon import ShutdownSignal
from agentd.api.peers import TheCaller, provided
from agentd.features.admin.backups import Backups
from agentd.features.admin.metrics import Metrics
from agentd.features.admin.reload import Reloader
from agentd.features.doctor import Doctor
from agentd.protocol.service import BackupInfo, MakeBackup, Reloaded, Report, Restore

router = APIRouter(tags=["service"])

TheBackups = Annotated[Backups, provided(Backups)]


@router.post("/doctor")
@audit.change
async def run_doctor(caller: TheCaller, doctor: Annotated[Doctor, provided(Doctor)]) -> Report:
    """Check the host, then start a real session and test its confinement."""
    caller.require_admin("examine the host")
    return await doctor.examine(caller)


@router.post("/reload")
@audit.change
async def reload_settings(
    caller: TheCaller, reloader: Annotated[Reloader, provided(Reloader)]
) -> Reloaded:
    """Read the settings and the profiles again. If any is invalid, nothing changes."""
    caller.require_admin("reload the settings")
    return await reloader.reload()


@router.get("/metrics", response_class=PlainTextResponse)
@audit.read
async def get_metrics(
    caller: TheCaller, metrics: Annotated[Metrics, provided(Metrics)]
) -> PlainTextResponse:
    """Export the daemon's counters and gauges in Prometheus's text format."""
    caller.require_admin("read the metrics")
    return PlainTextResponse(metrics.render(), media_type=CONTENT_TYPE_LATEST)


@router.post("/backups", status_code=201)
@audit.change
async def make_backup(caller: TheCaller, backups: TheBackups, request: MakeBackup) -> BackupInfo:
    """Write the state folder to a file on the daemon's host."""
    return await backups.make(caller, request)


@router.post("/restore", status_code=202)
@audit.change
async def restore_backup(
    caller: TheCaller,
    backups: TheBackups,
    shutdown: Annotated[ShutdownSignal, provided(ShutdownSignal)],
    request: Restore,
) -> None:
    """Check a backup and replace the state with it. Later calls wait until it is served."""
    await backups.stage(caller, request)
    shutdown.called.set()
