"""A group's remembered replies, as JSON and a dict of their tensors."""

from collections.abc import Mapping
from typing import Any

from gradwire._shared import weight_files
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import Array
from gradwire_server.state.receipts import ClientRecord, Named, Receipt, Receipts


def request_ids(receipts: Receipts) -> list[Any]:
    """Callers' own ids. Their retries carry no epoch, so even a crash must not forget them."""
    return [[*request, made] for request, made, _ in receipts.named.values()]


def restore_request_ids(stored: list[Any], receipts: Receipts) -> None:
    for text, form, values, made in stored:
        receipts.add_named(Named(text, form, values), made, Receipt(None))


def used_ids(receipts: Receipts) -> dict[str, Array]:
    """The digests of older ids, by the time of day at which their period ends."""
    return {repr(end): digests for end, digests in receipts.used_ids.periods().items()}


def restore_used_ids(stored: Mapping[str, Array], receipts: Receipts) -> None:
    for end, digests in stored.items():
        receipts.used_ids.add_period(float(end), digests)


def dump(receipts: Receipts, arrays: dict[str, Array]) -> dict[str, Any]:
    """Adds the results to `arrays`."""

    def key_of(array: Array) -> str:
        arrays[key := str(len(arrays))] = array
        return key

    def described(receipt: Receipt) -> dict[str, Any]:
        results = None if receipt.results is None else list(map(key_of, receipt.results))
        kept = [[weight_files.DTYPE_NAMES[spec.dtype], spec.shape] for spec in receipt.kept]
        names = {"handles": list(receipt.handles), "names": list(receipt.names)}
        return {"results": results, "kept": kept, **names}

    clients = [
        {
            "id": client.hex(),
            "doubtful_through": record.doubtful_through,
            "settled_below": record.settled_below,
            "replies": [[number, described(x)] for number, x in record.receipts.items()],
        }
        for client, record in receipts.clients.items()
    ]
    named = [[*request, made, described(x)] for request, made, x in receipts.named.values()]
    return {"forgotten_through": receipts.forgotten_through, "clients": clients, "named": named}


def restore(stored: dict[str, Any], arrays: Mapping[str, Array], receipts: Receipts) -> None:
    def receipt(described: dict[str, Any]) -> Receipt:
        keys = described["results"]
        kept = [Spec(weight_files.DTYPES[kind], (*shape,)) for kind, shape in described["kept"]]
        results = None if keys is None else [arrays[key] for key in keys]
        return Receipt(results, kept, described["handles"], described["names"])

    receipts.forgotten_through = stored["forgotten_through"]
    for client in stored["clients"]:
        replies = {number: receipt(described) for number, described in client["replies"]}
        record = ClientRecord(client["doubtful_through"], client["settled_below"], replies)
        receipts.add_client(bytes.fromhex(client["id"]), record)
    for text, form, values, made, described in stored["named"]:
        receipts.add_named(Named(text, form, values), made, receipt(described))
