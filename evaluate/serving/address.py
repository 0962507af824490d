"""Where a server listens, and the names by which it may be called there."""

import errno
import socket
from ipaddress import ip_address
from typing import NamedTuple

from arca.cache import ArcaError

LAST_PORT = 65535


class Address(NamedTuple):
    """The host that a server was told, and the IP address and port that it got."""

    host: str
    ip: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.ip).is_loopback

    @property
    def url(self) -> str:
        return f"http://{_as_in_url(self.ip)}:{self.port}"

    @property
    def allowed_hosts(self) -> list[str]:
        """What the Host header may say. A web site can point its own name at the loopback address, to read answers."""
        names = ["localhost", "127.0.0.1", "::1", self.host, self.ip]
        return list(map(_as_in_url, names)) if self.is_loopback else ["*"]


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or say what keeps it from opening."""
    if not host:  # to a socket it means every address, and it may be no more than an unset variable
        raise ArcaError("--host is empty. Leave it out for this machine alone, or give 0.0.0.0 for all addresses.")
    if not 0 <= port <= LAST_PORT:
        raise ArcaError(f"--port should be from 0 to {LAST_PORT}, not {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ArcaError(f"Port {port} is in use. Choose another --port, or 0 for any that is free.") from error
        cause = str(error.strerror or error).partition(" (while")[0]
        raise ArcaError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from error
    # asyncio leaves this off for a socket that it did not open, and each answer would then wait 40 ms for its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _as_in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
