"""What the commands that tune a model share: their files, their server, and how they end."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import click
from tqdm import tqdm

from gradwire import GradwireError, InvalidArgumentError, ResourceExhaustedError, Variable
from gradwire._onnx.model import Model
from gradwire._onnx.recipe import Recipe, flag_of
from gradwire._onnx.tuning import curves, outputs, tenancy
from gradwire._onnx.tuning.backups import Backups, Copy
from gradwire._onnx.tuning.batches import Batches
from gradwire._onnx.tuning.checks import Checker, fixed_batch_size
from gradwire._onnx.tuning.data_files import DataFile
from gradwire._onnx.tuning.feeding import Feeder
from gradwire._onnx.tuning.finishing import Ending, run_to_its_end
from gradwire._onnx.tuning.loop import Loop, Plan
from gradwire._onnx.tuning.stopping import Stopped, Stopper
from gradwire._shared.tensors import INT64, Array
from gradwire.v1.state_pb2 import Parameter
from gradwire_server.cli import connect, conversions, models
from gradwire_server.device import host
from gradwire_server.scheduling.limits import format_size

# For the two processes themselves. Of the rest, an eighth is left for the server's idle buffers.
_RESERVED_BYTES = 1 << 30


def say(line: str) -> None:
    """Above any progress bar. A terminal or a pipe that has closed does not end the run."""
    try:
        tqdm.write(line)
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Files(NamedTuple):
    model: Path
    data: Path
    validation: Path | None
    out: Path
    plot: Path | None

    def expanded(self) -> "Files":
        return Files._make(x and Path(os.path.expanduser(x)) for x in self)


class Advice(NamedTuple):
    """What a user can do about each fault, with the command's own flags."""

    large_model: str
    large_batch: str
    fixed_batch: str


class Footprint(NamedTuple):
    """The bytes that a server holds between steps."""

    weights: int
    optimizer: int


class Run:
    """Use as a context manager, and call its public methods in their order."""

    def __init__(self, files: Files, server: Mapping[str, Any], advice: Advice) -> None:
        """`server` has the flags for the embedded server, and those that reach another."""
        self.files, self._server, self._advice = files, dict(server), advice
        self._stopper, self._open = Stopper(), contextlib.ExitStack()
        self._scratch = outputs.scratch_folder(files.out)
        self.curves = curves.Curves()
        self._ending: Ending | None = None
        is_embedded = server["address"] is None
        own = ("token_file", "ca", "tls_cert", "tls_key") if is_embedded else ()
        for name in own or ("device", "memory_limit", "print_passes"):
            if server[name]:
                fault = "needs --address" if is_embedded else "is for the embedded server"
                raise click.UsageError(f"{flag_of(name)} {fault}")
        self._require_safe_outputs()

    def __enter__(self) -> Self:
        self._open.enter_context(self._stopper)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._open.close()
        if isinstance(error, Stopped):
            raise _failure(f"{error} before the first step, so nothing was written", error)

    def checked_data(
        self,
        model: Model,
        recipe: Recipe,
        batch_size: int | None,
        usual_size: int,
        *,
        is_loss_assumed: bool = False,
    ) -> tuple[Batches, Batches | None]:
        """For training, and for validation."""
        files, fixed = self.files, fixed_batch_size(model)
        if fixed and batch_size not in (None, fixed):
            raise InvalidArgumentError(
                f"--batch-size is {batch_size}, but {files.model} fixes it at {fixed}; "
                f"{self._advice.fixed_batch}, or export with a dynamic batch axis"
            )
        outputs.require_room("--out", files.out, sum([x.nbytes for x in model._in_file.values()]))
        size = batch_size or fixed or usual_size
        checker = Checker(model, recipe, size, _converted, say, is_loss_assumed)

        def checked(path: Path) -> Batches:
            return checker.batches(self._open.enter_context(DataFile(path, self._scratch)))

        data = checked(files.data)
        validation = None if files.validation is None else checked(files.validation)
        return data, validation

    @contextlib.contextmanager
    def server(self, footprint: Footprint) -> Iterator[tenancy.Tenant]:
        flags = dict(self._server)
        address, device, limit = map(flags.pop, ("address", "device", "memory_limit"))
        print_passes = flags.pop("print_passes")
        if address is None:
            total = host.usable_memory()
            most = max(total // 2, (total - _RESERVED_BYTES) * 7 // 8)
            stay = tenancy.on_embedded_server(
                device or "auto", limit or 0, most, print_passes=print_passes
            )
        else:
            stay = tenancy.on_shared_server(address, connect.client_arguments(**flags), say)
        with stay as tenant:
            info = tenant.client.info()
            if sum(footprint) > info.memory_limit:
                weights, optimizer = map(format_size, footprint)
                raise ResourceExhaustedError(
                    f"the model is too large for the server: its weights take {weights} and the "
                    f"optimizer's state {optimizer}, but the memory limit is "
                    f"{format_size(info.memory_limit)}; {self._advice.large_model}"
                )
            say(f"on {info.device}" + f" at {address}, under {tenant.name}/" * bool(address))
            try:
                yield tenant
            except ResourceExhaustedError as error:
                remedy = "; raise that limit of the server, or train with no --address"
                remedy = remedy if address else "; give a larger --memory-limit"
                raise type(error)(
                    f"the model is too large for the server: {error}{remedy}"
                ) from None

    def feeder(self, tenant: tenancy.Tenant) -> Feeder:
        return Feeder(tenant, self._stopper.check)

    def loop(self, tenant: tenancy.Tenant, plan: Plan, changing: Mapping[str, Variable]) -> None:
        """Whatever ends it is raised by `finish`."""
        tenant.client._session.release_buffers()
        feeder, backups = self.feeder(tenant), Backups(tenant, changing, self._scratch)
        self._ending = run_to_its_end(Loop(plan, feeder, backups, say, self.curves), self._stopper)

    def drops_diverged_steps(self) -> bool:
        """Whether training has diverged. The run then counts as one that wanted no steps."""
        assert self._ending is not None
        if has_diverged := self._ending.has_diverged:
            self._ending = Ending(Copy(0, {}), 0, 0)
        return has_diverged

    def finish(self, save: outputs.Save) -> None:
        """After the server has gone, which leaves its memory to this."""
        assert self._ending is not None
        error, notes = self._ending.error, list[str]()
        if error is not None:
            notes += [self._ending.cause()]
            notes += [self._advice.large_batch] * _is_for_memory(error)
        try:
            outcome = self._ending.write(save, self.files.out)
            (notes.append if notes else say)(outcome)
        except GradwireError as failure:
            notes.append(str(failure))
        if (plot := self.files.plot) is not None and self.curves.losses:
            try:
                curves.draw(self.curves, self.files.out.name, plot)
                say(f"wrote {plot}")
            except OSError as failure:
                notes.append(f"cannot write {plot}: {failure.strerror}")
        if notes:
            raise _failure("; ".join(notes), error)

    def _require_safe_outputs(self) -> None:
        files, flags = self.files, self._server
        taken = {x: flag_of(name) for name, x in flags.items() if isinstance(x, Path)}
        taken |= {files.validation or files.data: "--validate", files.data: "--data"}
        taken[files.model] = "the model"
        # A large model's weights go into a second file.
        beside = Path(f"{os.path.realpath(files.out)}.data")
        written = [("--out", files.out), ("the data file of --out", beside)]
        if files.plot is not None:
            curves.require_drawable(files.plot)
            written.append(("--plot", files.plot))
        if any(os.path.exists(path) for _, path in written):
            with models.reading(files.model):
                taken |= dict.fromkeys(outputs.data_files_of(files.model), "the model's weights")
        for flag, path in written:
            outputs.require_writable(flag, path, taken)
            taken[path] = flag


def _converted(label: str, array: Array, input: Parameter) -> Array:
    # One small integer for each example is a score or a count, and not a pixel.
    if (
        input.name == "labels"
        and array.ndim == 1
        and array.dtype.kind in "iu"
        and array.itemsize < 4
    ):
        array = array.astype(INT64)
    try:
        converted: Array = conversions.for_function({input.name: array}, [input])[input.name]
    except click.ClickException as error:
        message = error.message.replace(f"the input {input.name!r}", label, 1)
        raise InvalidArgumentError(message) from None
    return converted


def _is_for_memory(error: BaseException) -> bool:
    return isinstance(error, ResourceExhaustedError) and "memory" in str(error)


def _failure(message: str, cause: BaseException | None) -> click.ClickException:
    failure = click.ClickException(message)
    if isinstance(cause, Stopped):
        failure.exit_code = cause.exit_status  # type: ignore[misc]
    return failure
