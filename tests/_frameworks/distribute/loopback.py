"""Clusters of processes on this machine."""

import contextlib
import os
import socket


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in held]


def without_proxies():
    """The environment for a member: gRPC would send even loopback traffic through a proxy."""
    return {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
