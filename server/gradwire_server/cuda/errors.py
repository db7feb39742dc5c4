"""CUDA's errors, sorted by what the server should do about them."""

from typing import Any

from cupy.cuda import driver, runtime

from gradwire._shared.errors import DeviceLostError

CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)

_OUT_OF_MEMORY = 2
# After one of these, every later call in the process fails: uncorrectable ECC and NVLink errors,
# an illegal address or instruction, a timeout, a failed launch, a lost context, leaked tensor
# memory, a client that MPS has ended, a failed external device and the like.
_STICKY = {214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911, 999}


class translated:
    """A context manager. It is no generator, since every launch and copy enters one."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        if error is not None and isinstance(error, CUDA_ERRORS):
            if error.status == _OUT_OF_MEMORY:
                raise MemoryError(str(error)) from None
            if error.status in _STICKY:
                raise DeviceLostError(f"the GPU failed ({error})") from None
