"""Calls that are planned as they run, since some of their shapes depend on values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from transom.core.spec import Spec, TensorSpec
from transom.core.tensor import Tensor
from transom.ops.kernel import Kernel

RunStage: TypeAlias = Callable[[Kernel[Any], Sequence[Tensor], int], Sequence[Tensor]]
"""Plans and runs a kernel without params, while so many bytes are kept for later stages."""


class Stages(ABC):
    """The resolved params of such a call. In the call's own outputs an unknown size is 0."""

    outputs: Sequence[Spec]
    """With None for each size that only a run can tell."""
    first: tuple[Kernel[Any], tuple[TensorSpec, ...]] | None
    """A stage that can be planned already, and its inputs."""

    @abstractmethod
    def run(self, inputs: Sequence[Tensor], run_stage: RunStage) -> Sequence[Tensor]:
        """The outputs."""
