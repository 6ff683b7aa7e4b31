"""A FUSE mount that hangs: its server says hello, reads every request, and answers none."""

import os
import select
import struct
import threading
from contextlib import contextmanager, suppress

from agentd.kernel import mounts
from agentd.kernel.syscall import checked, libc

GETATTR, STATFS, INIT = 3, 17, 26
UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT and BATCH_FORGET


class Server:
    def __init__(self, device, hung):
        self.device, self.hung = device, hung
        self.callers = []
        """The thread that is waiting, for each request that got no answer."""
        self.done = False

    def serve(self):
        while not self.done:
            if select.select([self.device], [], [], 0.05)[0]:
                with suppress(OSError):
                    self.handle(os.read(self.device, 2**20))

    def handle(self, request):
        _, opcode, unique, _, _, _, caller = struct.unpack_from("IIQQIII", request)
        if opcode in UNANSWERED:
            return None
        if self.hung and opcode != INIT:
            return self.callers.append(caller)
        folder = struct.pack("16xQ52xII20x", 1, 0o40755, 2)
        hello = struct.pack("=IIIIHHI40x", 7, 31, 0, 0, 0, 0, 4096)
        body = {INIT: hello, GETATTR: folder, STATFS: bytes(80)}.get(opcode, b"")
        error = 0 if body else -2 if opcode == 1 else -38  # ENOENT for LOOKUP, else ENOSYS
        os.write(self.device, struct.pack("IiQ", 16 + len(body), error, unique) + body)


@contextmanager
def fuse_mount(path, uid=0, *, hung=True):
    """As `fusermount -o allow_other` would mount it for that uid. Unless hung, it is empty."""
    server = Server(os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK), hung)
    kind = 0o40000 if os.path.isdir(path) else 0o100000
    options = f"fd={server.device},rootmode={kind:o},user_id={uid},group_id={uid},allow_other"
    checked(libc.mount(b"test", os.fsencode(path), b"fuse.test", 0, options.encode()), "mount")
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield server
    finally:
        server.done = True
        thread.join()
        os.close(server.device)  # which ends every wait
        mounts.detach(str(path))
