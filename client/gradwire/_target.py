"""Reads gRPC targets."""

import ipaddress

_SEVERAL_ADDRESSES = ("dns:", "ipv4:", "ipv6:")


def unix_path(target: str) -> str | None:
    if not target.startswith("unix:"):
        return None
    return target.removeprefix("unix:").removeprefix("//")


def may_name_several_servers(target: str) -> bool:
    return target.startswith(_SEVERAL_ADDRESSES)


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
