"""What a helper or the console does after its imports, and before it reads an untrusted byte."""

import glob
import os
import resource
import signal
import ssl
import sys
from contextlib import suppress

from agentd.kernel import landlock, privileges, seccomp, seccomp_rules
from agentd.kernel.beneath import closing
from agentd.kernel.syscall import prctl

MAX_LOG = 4 * 2**20

# libc reads its resolver's settings and loads NSS modules at a look-up, and OpenSSL reads
# certificates at a handshake. A rule holds an inode, and such files get replaced: hence folders.
_SYSTEM_FOLDERS = ("/etc", "/usr", "/lib", "/lib64")
_MAY_BE_LINKS = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf")
_NAME_SERVICES = ("/run/systemd/resolve", "/run/nscd", "/run/avahi-daemon")
# Where a VPN or a change of network may point resolv.conf later.
_RESOLVERS = ("/run/resolvconf", "/run/NetworkManager", "/run/netconfig", "/run/connman")
_READ = landlock.READ_FILE | landlock.READ_DIR


def drop_privileges(
    uid: int | None, *, network: bool = False, socket_folder: int | None = None
) -> None:
    """Keep the descriptors that we have or are sent, and with `network` the means to connect.

    With `socket_folder`, we may connect to the Unix sockets in it.
    Landlock and seccomp bind only this thread and those that it starts, so it must be the only one.
    """
    # Where Landlock can't keep us from the control socket, only a uid of our own does.
    name_services = network and (uid is not None or landlock.governs(landlock.RESOLVE_UNIX))
    unix_sockets = name_services or socket_folder is not None
    calls = seccomp_rules.for_helper(network=network, unix_sockets=unix_sockets)
    rules = landlock.Ruleset(tcp=not network)
    if socket_folder is not None:
        rules.allow(socket_folder, landlock.RESOLVE_UNIX)
    if network:
        _allow_look_ups(rules)
    # The interpreter may live where the new uid can't go, and an upgrade may replace our files
    # while we run. With no finders, a late import fails on every host and not only on those.
    sys.meta_path.clear()
    os.chdir("/")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_LOG, MAX_LOG))
    if uid is not None:
        privileges.become(uid, uid)
    prctl(privileges.PR_SET_NO_NEW_PRIVS, 1)
    # Keys and sessions' words are in this memory: no core dump, and no debugger of the same uid.
    prctl(privileges.PR_SET_DUMPABLE, 0)
    with closing(rules.fileno()):
        rules.enforce()
    seccomp.load(calls)


def _allow_look_ups(rules: landlock.Ruleset) -> None:
    linked = [os.path.dirname(os.path.realpath(path)) for path in _MAY_BE_LINKS]
    defaults = ssl.get_default_verify_paths()
    authorities = os.environ.get(defaults.openssl_capath_env, defaults.openssl_capath).split(":")
    # Such a folder often holds only links to the certificates.
    certificates = [path for folder in authorities for path in glob.glob(f"{folder}/*.[0-9]")]
    rights = dict.fromkeys(
        [*_SYSTEM_FOLDERS, *_RESOLVERS, *linked, *authorities, *certificates], _READ
    )
    rights |= dict.fromkeys(_NAME_SERVICES, _READ | landlock.RESOLVE_UNIX)
    for path, right in rights.items():
        with suppress(OSError), closing(os.open(path, os.O_PATH)) as beneath:
            rules.allow(beneath, right)
