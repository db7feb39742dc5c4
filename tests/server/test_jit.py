import sys

import numpy as np
import pytest
from numba import types

from gradwire_server.cpu import jit
from gradwire_server.device import compiling


def first(values):
    return values[0]


def test_a_kernel_may_be_compiled_while_a_call_looks_for_another(monkeypatch):
    monkeypatch.setitem(compiling.DECLARED, "cpu", [])
    monkeypatch.setattr(jit.kernel_cache, "attach", lambda compiler, source: None)
    dtypes = "int32", "int64", "float32", "float64"
    kernel = jit.kernel([(jit.reads(getattr(types, x)),) for x in dtypes])(first)

    def compiler_for(dtype):
        with pytest.raises(compiling.Uncompiled) as missing:
            kernel(np.ones(1, dtype))
        return missing.value.compile

    compiler_for(np.int32)()
    compiler_for(np.float64)()
    waiting = [compiler_for(np.int64)]

    def interrupt(frame, event, argument):
        """As another thread would, once Numba has begun to list what is compiled."""
        if (
            waiting
            and "cres" in frame.f_locals
            and frame.f_code.co_filename.endswith("dispatcher.py")
        ):
            waiting.pop()()
        return interrupt

    sys.settrace(interrupt)
    try:
        compile_last = compiler_for(np.float32)
    finally:
        sys.settrace(None)
    compile_last()
    assert not waiting
    assert [kernel(np.full(1, 7, x)) for x in dtypes] == [7] * 4
