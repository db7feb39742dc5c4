"""One group's part of a checkpoint: safetensors files, and its entry in the manifest."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import json_format

from gradwire._shared import weight_files
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import BYTE, Array
from gradwire._shared.weight_files import Entry
from gradwire._shared.wire import all_inputs
from gradwire.v1.service_pb2 import Program
from gradwire.v1.state_pb2 import FunctionInfo, TableSettings
from gradwire_server.codec import programs
from gradwire_server.codec.program_cache import read_for_reuse
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.device.compiling import compiling_here
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.state.functions import PublishedFunction
from gradwire_server.state.groups import Group
from gradwire_server.state.residents import Resident
from gradwire_server.state.tables import Table, loaded_bytes
from gradwire_server.storage import stored_receipts, tensor_files
from gradwire_server.storage.snapshots import Snapshots

_PARTS = ("variables", "programs", "constants")
# A part that only some checkpoints have.
_USED_IDS = "used_ids"


async def write(
    engine: Engine, snapshots: Snapshots, group: Group, folder: Path, number: int
) -> dict[str, Any]:
    """Its files are named by `number`, never by what a caller has chosen."""
    files = {part: f"{part}-{number}.safetensors" for part in _PARTS}
    stored: dict[str, Any] = {"name": group.name, "files": files}
    published: list[PublishedFunction] = []
    pinned: dict[str, Resident] = {}
    used_ids: dict[str, Array] = {}

    def note_the_rest() -> None:
        stored["request_ids"] = stored_receipts.request_ids(group.receipts)
        used_ids.update(stored_receipts.used_ids(group.receipts))
        published.extend(engine.functions.of(group.name).values())
        for position, function in enumerate(published):
            for handle in function.handles:
                pinned[f"{position}/{handle}"] = engine.residents.pin(function.lease, handle, "")

    def write_functions() -> None:
        encoded = {str(i): np.frombuffer(x.parsed.encoded, BYTE) for i, x in enumerate(published)}
        with (folder / files["programs"]).open("wb") as file:
            tensor_files.write_tensors(file, CpuBackend(), encoded)
        with (folder / files["constants"]).open("wb") as file:
            tensor_files.write_tensors(
                file, engine.backend, {k: x.array for k, x in pinned.items()}
            )
        stored["functions"] = [
            {"info": json_format.MessageToDict(x.info), "constants": x.constant_count}
            for x in published
        ]

    def write_used_ids() -> None:
        files[_USED_IDS] = f"used-ids-{number}.safetensors"
        with (folder / files[_USED_IDS]).open("wb") as file:
            tensor_files.write_tensors(file, CpuBackend(), used_ids)

    try:
        with (folder / files["variables"]).open("wb") as file:
            await snapshots.write(group, file, at_the_moment=note_the_rest)
        await snapshots.on_thread(write_functions)
        if used_ids:
            await snapshots.on_thread(write_used_ids)
    finally:
        for resident in pinned.values():
            engine.residents.unpin(resident)
    return stored


def restore(engine: Engine, stored: dict[str, Any], files: Mapping[str, Path]) -> None:
    """The group's own limits do not apply: what was stored comes back whole."""
    group, reservation = engine.groups[stored["name"]], Reservation(f"group {stored['name']}")
    paths = {part: files[stored["files"][part]] for part in _PARTS}
    entries = {part: {x.name: x for x in tensor_files.entries_of(paths[part])} for part in _PARTS}
    tables, variables = weight_files.by_table(entries["variables"].values())
    size = sum(x.nbytes for x in (*variables, *entries["constants"].values()))
    for name, parts in tables.items():
        specs = {suffix: Spec(x.dtype, x.shape) for suffix, x in parts.items()}
        size += loaded_bytes(
            f"the table {name!r}", TableSettings.FromString(parts[""].table), specs
        )
    engine.budget.require_possible(reservation.owner, size)
    engine.budget.try_grow(reservation, size)
    group.take(size, len(variables) + len(tables), is_checked=False)

    def read(part: str, entry: Entry) -> DeviceArray:
        return tensor_files.read_tensor(paths[part], entry, engine.backend)

    for entry in variables:
        group.add(entry.name, read("variables", entry), bool(entry.trainable))
        engine.budget.make_resident(reservation, entry.nbytes)
    for name, parts in tables.items():
        own = {suffix: read("variables", entry) for suffix, entry in parts.items()}
        settings, trainable = TableSettings.FromString(parts[""].table), bool(parts[""].trainable)
        table = compiling_here(partial(Table, name, engine.backend, settings, own, trainable))
        group.tables[name] = table
        engine.budget.make_resident(reservation, table.nbytes)
    restored = []
    for position, described in enumerate(stored["functions"]):
        info = json_format.ParseDict(described["info"], FunctionInfo())
        count = described["constants"]
        entry = entries["programs"][str(position)]
        encoded = tensor_files.read_tensor(paths["programs"], entry, CpuBackend()).tobytes()
        message = programs.parse(Program, encoded)
        parsed = read_for_reuse(engine.limits, message, encoded, len(all_inputs(info)) + count)
        restored.append(function := PublishedFunction(info, parsed, count))
        arrays = [
            read("constants", entries["constants"][f"{position}/{x}"]) for x in function.handles
        ]
        if arrays:
            engine.residents.keep(function.lease, function.handles, arrays, reservation, group)
    for function in restored:
        engine.functions.restore(group, function)
    if _USED_IDS in stored["files"]:
        used_ids = tensor_files.read_all(files[stored["files"][_USED_IDS]], CpuBackend())
        stored_receipts.restore_used_ids(used_ids, group.receipts)
    stored_receipts.restore_request_ids(stored["request_ids"], group.receipts)
