"""`agentctl doctor`."""

import platform
import sys
from collections import Counter

import click

from agentd import __version__
from agentd.client import Client, NoDaemon
from agentd.client.connection import is_installed
from agentd.ctl import output
from agentd.ctl.private import with_daemon
from agentd.errors import Unavailable
from agentd.protocol.service import Finding, Report, Verdict
from agentd.protocol.text import one_line


@click.command()
@output.json_option
@click.pass_obj
def doctor(client: Client, as_json: bool) -> None:
    """Check the host, then start a real session and test its confinement.

    The exit status is 1 if any check fails. The JSON is safe to attach to a support request: it has
    names and paths, and no secrets.

    \b
    Examples:
      sudo agentctl doctor
      sudo agentctl doctor --json >report.json
    """
    try:
        report = with_daemon(client, client.service.doctor)
    except Unavailable as error:
        report = _without_daemon(error)
    if as_json:
        output.print_json(report)
    else:
        _print(report)
    sys.exit(0 if report.healthy else 1)


def _without_daemon(error: Unavailable) -> Report:
    remedy = error.remedy
    if isinstance(error, NoDaemon) and is_installed():
        remedy = "see why in `journalctl -u agentd`, then `systemctl start agentd`"
    host = {"agentd": __version__, "kernel": f"{platform.release()} {platform.machine()}"}
    return Report(False, host, (Finding("daemon", Verdict.FAIL, error.cause, remedy),))


def _print(report: Report) -> None:
    width = max(len(finding.check) for finding in report.findings)
    for finding in report.findings:
        verdict = finding.verdict if finding.verdict is Verdict.OK else finding.verdict.upper()
        print(f"{verdict:4}  {finding.check:{width}}  {one_line(finding.detail)}")
        if finding.remedy:
            print(f"{'':4}  {'':{width}}  -> {one_line(finding.remedy)}")
    counts = Counter(finding.verdict for finding in report.findings)
    print("\n" + ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict))
