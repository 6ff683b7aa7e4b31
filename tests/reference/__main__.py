"""Rewrite the reference pages, the OpenAPI snapshot and the current schema's fixture."""

import argparse
import json
import sys

from tests.reference import RELEASED, api, pages, schemas
from tests.rig import network
from tests.rig.hosting import own_daemon

parser = argparse.ArgumentParser(prog="python -m tests.reference", description=__doc__)
parser.add_argument(
    "--unreleased", action="store_true", help="replace a snapshot and a fixture that never shipped"
)
unreleased = parser.parse_args().unreleased

network.leave_the_host()
with own_daemon() as daemon:
    document = api.served_by(daemon)
    if not unreleased and (broken := api.breaking_changes(api.snapshot(), document)):
        sys.exit("\n".join(["these changes would break released clients:", *broken]))
    RELEASED.mkdir(exist_ok=True)
    api.SNAPSHOT.write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")
    for path, text in pages.generate(document).items():
        path.write_text(text)
    if unreleased or not schemas.current_fixture().exists():
        schemas.current_fixture().write_text(schemas.record(daemon))
