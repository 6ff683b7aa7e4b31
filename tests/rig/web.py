"""Servers for the gateway to reach, all on loopback."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import suppress

from tests.rig import debs


class Server:
    """Calls `serve(connection)` in a thread for each connection, while it is entered."""

    def __init__(self, serve, listener=None, tls=None):
        self.listener = listener or socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.connections = 0
        self._serve = serve
        self._tls = tls

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                self.connections += 1
                threading.Thread(target=self._attend, args=(connection,), daemon=True).start()

    def _attend(self, connection):
        with suppress(OSError), connection:
            if self._tls is None:
                return self._serve(connection)
            with self._tls.wrap_socket(connection, server_side=True) as secured:
                return self._serve(secured)


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


def read_until(connection, ending=b"\r\n\r\n"):
    data = b""
    while not data.endswith(ending) and (byte := connection.recv(1)):
        data += byte
    return data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def read_request(connection):
    """The head and the body of one request with a Content-Length, or with no body."""
    head = read_until(connection)
    length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
    with connection.makefile("rb") as file:
        return head, file.read(int(length or 0))


def reply(body, status="200 OK", headers=""):
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def json_reply(document, status="200 OK"):
    return reply(json.dumps(document).encode(), status, "Content-Type: application/json\r\n")


def mirror(connection):
    """Answers a request with that request."""
    connection.sendall(reply(b"".join(read_request(connection))))


def sshd(folder, settings=""):
    """Serves a connection with a real sshd, whose public key is `host.pub` in the folder."""
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "host"], check=True)
    (folder / "config").write_text(f"HostKey {folder}/host\n{settings}")
    # With a /run and a passwd of its own, it asks nothing of the host's.
    (folder / "passwd").write_text(f"git:*:0:0::{folder}:/bin/sh\nsshd:*:65534:65534::/:\n")
    program = debs.unpacked("openssh-server") / "usr/sbin/sshd"
    script = f"""mount -t tmpfs run /run; mkdir /run/sshd
        mount --bind {folder}/passwd /etc/passwd
        exec {program} -i -f {folder}/config -E {folder}/log"""

    def attend(connection):
        subprocess.run(["unshare", "-m", "sh", "-ec", script], stdin=connection, stdout=connection)

    return attend


def certify(folder, *names):
    """A self-signed certificate for `names`: its file, and a server's context that shows it."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    alternatives = ",".join(f"DNS:{name}" for name in names)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    where = ["-addext", f"subjectAltName={alternatives}", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *where], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


def certify_as_a_company(folder):
    """As `certify`, for example.org and 127.0.0.1, by an authority that states no keyUsage."""
    script = """key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        openssl req -x509 $key -subj /CN=company -keyout ca.key -out ca.pem
        openssl req -x509 $key -subj /CN=site -keyout site.key -out site.pem -CA ca.pem \\
            -CAkey ca.key -addext subjectAltName=DNS:example.org,IP:127.0.0.1 \\
            -addext basicConstraints=CA:FALSE"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "site.key")
    return folder / "ca.pem", context
