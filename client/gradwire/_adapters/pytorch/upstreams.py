"""Keeps an upstream gradient past its backward pass, with no copy unless another holds it too."""

import torch

from gradwire._adapters.pytorch import internals
from gradwire._shared.errors import GradwireError


class SavedUpstream:
    """Autograd may give the same memory to a parameter's `grad`, which clipping then changes."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor.detach().cpu()
        self._version = internals.version_of(self._tensor)

    def copy_if_shared(self) -> None:
        """For the end of the backward pass, when autograd itself has let go."""
        storage = self.tensor().untyped_storage()
        # The tensor and `storage` make two. Memory that cannot be resized may be NumPy's.
        if internals.use_count(storage) > 2 or not storage.resizable():
            self._tensor = self._tensor.clone()
            self._version = internals.version_of(self._tensor)

    def tensor(self) -> torch.Tensor:
        if internals.version_of(self._tensor) != self._version:
            raise GradwireError(
                "EmbeddingBag: the gradient for its output was changed in place during backward; "
                "give it one of its own, by multiplying the output by 1"
            )
        return self._tensor
