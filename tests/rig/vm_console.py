"""Runs inside the VM: commands come in on the second serial port, as JSON, and results go out."""

import json
import subprocess
import tty

with open("/dev/ttyS1", "rb") as orders, open("/dev/ttyS1", "w") as results:
    tty.setraw(orders)
    print(json.dumps("ready"), file=results, flush=True)
    for line in orders:
        done = subprocess.run(
            json.loads(line), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        print(json.dumps([done.returncode, done.stdout, done.stderr]), file=results, flush=True)
