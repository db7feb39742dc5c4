"""Reads gRPC targets."""

import ipaddress
import os
import re
import socket
import urllib.parse
from typing import Any, cast

_SEVERAL_ADDRESSES = ("dns:", "ipv4:", "ipv6:")
_URL = re.compile(r"(?i)(grpc|http)(s?)://([^/]*)/?")
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


def without_url_scheme(address: str) -> tuple[str, bool]:
    """The gRPC target, and whether the address asks for TLS."""
    url = _URL.fullmatch(address)
    if url is None:
        return address, False
    scheme, secure, target = url.groups()
    # Where no port is given, gRPC's is 443.
    lacks_port = re.search(r":\d+$", target) is None
    if lacks_port and not secure and scheme.lower() == "http":
        target += ":80"
    return target, bool(secure)


def unix_path(target: str) -> str | None:
    if not target.startswith("unix:"):
        return None
    return target.removeprefix("unix:").removeprefix("//")


def may_name_several_servers(target: str) -> bool:
    return target.startswith(_SEVERAL_ADDRESSES)


def dns_name(target: str) -> str | None:
    """The HOST:PORT that a target leaves to the system's resolver."""
    match = re.fullmatch(r"dns:(?:///|/)?([^/]+)", target)
    return match[1] if match else None


def addresses_of(target: str) -> list[str]:
    """A target for each server that this one names, or none if only gRPC can tell."""
    kind, _, listed = target.partition(":")
    if _is_proxied(target):
        return []
    if kind != "dns":
        return [f"{kind}:{address}" for address in listed.lstrip("/").split(",")]
    if (name := dns_name(target)) is None:
        return []
    try:
        place = urllib.parse.urlsplit(f"//{name}")
        found = socket.getaddrinfo(place.hostname, place.port or 443, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return [
        f"ipv4:{host}:{port}" if family == socket.AF_INET else f"ipv6:[{host}]:{port}"
        for family, _, _, _, (host, port, *_) in cast(Any, found)
    ]


def _is_proxied(target: str) -> bool:
    if is_local(target) or not any(map(os.environ.get, _PROXY_VARIABLES)):
        return False
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    host = _host(dns_name(target) or "").lower()
    return not any(host.endswith(end.strip().lower()) for end in exempt.split(",") if end.strip())


def is_local(target: str) -> bool:
    """Whether traffic to the target is sure to stay on this host."""
    if target.startswith(("unix:", "unix-abstract:")):
        return True
    if target.startswith("dns://") and not target.startswith("dns:///"):
        # The target names its own DNS server, which could answer anything.
        return False
    if may_name_several_servers(target):
        target = target.partition(":")[2].lstrip("/")
    return all(is_loopback(_host(address)) for address in target.split(","))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _host(address: str) -> str:
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address
