"""The listening socket. Only a loopback address works without a token."""

import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

from mention_jax.errors import MentionError

TOKEN_VARIABLE = "MENTION_JAX_TOKEN"
_TOKEN_PATTERN = re.compile(r"[!-~]{16,}")


@contextmanager
def bind_socket(host: str, port: int, token: str | None) -> Iterator[socket.socket]:
    """Bind now, so that a busy port fails before a model loads. Connections are refused until `start_listening`."""
    if token is not None and not _TOKEN_PATTERN.fullmatch(token):
        raise MentionError(f"{TOKEN_VARIABLE} must be at least 16 ASCII characters, without spaces")
    with ExitStack() as resources:
        with _wrap_socket_errors(host, port):
            # IPv4 first, where a name such as localhost has both kinds of address.
            family, socket_type, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            if token is None and not ip_address(address[0]).is_loopback:
                raise MentionError(f"other machines can reach {host}, so set {TOKEN_VARIABLE} to a secret token")
            listener = resources.enter_context(socket.socket(family, socket_type, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        yield listener


def start_listening(listener: socket.socket) -> None:
    with _wrap_socket_errors(*listener.getsockname()[:2]):
        listener.listen()


def format_host(listener: socket.socket) -> str:
    """Return the bound host as a URL spells it."""
    host = listener.getsockname()[0]
    return f"[{host}]" if listener.family == socket.AF_INET6 else host


@contextmanager
def _wrap_socket_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise MentionError(f"cannot listen on {host}, port {port}: {error}") from None
