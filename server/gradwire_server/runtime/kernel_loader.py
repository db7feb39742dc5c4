"""Readies kernels when they are first needed, on a thread of its own, while other calls go on."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from gradwire._shared.errors import GradwireError
from gradwire._shared.tensors import DType
from gradwire_server import ops
from gradwire_server.cuda.thread import on_this_thread
from gradwire_server.device.compiling import DECLARED, Uncompiled
from gradwire_server.device.interface import Backend
from gradwire_server.runtime import selfcheck
from gradwire_server.runtime.kernels import EVERY_OP, unchecked_kernels
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.pool import WorkerPool

_log = logging.getLogger(__name__)


class WrongKernelError(GradwireError):
    """A GPU's kernel has failed its self-check."""


class KernelLoader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._kernels = unchecked_kernels(backend.kind)
        self._thread = WorkerPool(1, backend.enter_thread)
        # By op and dtype: None if it has passed its self-check, or else why it must not serve.
        self._verdicts: dict[tuple[str, DType], str | None] = {}
        self.find = self._kernels if backend.on_host else self._checked_kernel

    async def compile(self, compile: Callable[[], Any]) -> None:
        await Handoff().run(self._thread, partial(_compile_and_settle, compile), small=False)

    def compile_declared(self) -> None:
        for compile in DECLARED[self._backend.kind]:
            compile()

    def warm(self) -> None:
        """Readies each op's kernels now, on the calling thread. Fused ones wait for a program."""
        self.compile_declared()
        # The examples also compile the kernels that are generated.
        made_by_passes = ops.compiler_ops()
        for op in (op for name, op in EVERY_OP.items() if name not in made_by_passes):
            for dtype in op.dtypes:
                self._check((op.name, dtype))
                if verdict := self._verdicts[op.name, dtype]:
                    raise WrongKernelError(verdict)

    def close(self) -> None:
        self._thread.close()

    def _checked_kernel(self, key: tuple[str, DType]) -> Callable[..., Any]:
        if key not in self._verdicts:
            raise Uncompiled(partial(self._check_and_tell, key))
        if verdict := self._verdicts[key]:
            raise WrongKernelError(verdict)
        return self._kernels(key)

    def _check_and_tell(self, key: tuple[str, DType]) -> None:
        if key not in self._verdicts:
            self._check(key)
            if verdict := self._verdicts[key]:
                _log.error("%s", verdict)

    def _check(self, key: tuple[str, DType]) -> None:
        findings = selfcheck.compare(EVERY_OP[key[0]], key[1], self._backend)
        # The tolerances are float32's own.
        with on_this_thread(allows_tf32=False):
            wrong = next((finding for finding in findings if not finding.passed), None)
        self._verdicts[key] = (
            None
            if wrong is None
            else (
                f"refusing to serve wrong numbers: {wrong.op} in {wrong.dtype} on "
                f"{self._backend.description} differs from its formula by {wrong.error:.2g}, "
                "so use --device cpu and report the output of `gradwire selfcheck`"
            )
        )


def _compile_and_settle(compile: Callable[[], Any]) -> None:
    compile()
    # Otherwise each full collection would walk all of the compiler's objects, and stall every call.
    gc.collect()
    gc.freeze()
