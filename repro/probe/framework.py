"""What the probe needs of torch or Paddle."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

from .fingerprint import Arithmetic


class Shard(NamedTuple):
    """This process's share of one of the model's tensors."""

    name: str
    # The number of values in the whole tensor, and how many of them are here.
    size: int
    held: int
    # Which share it is. Ranks with the same one hold copies.
    place: str
    # Its values in a vector, and the place of the first of them in the whole tensor.
    flat: Any
    start: int = 0


class Framework(Arithmetic):
    def is_tensor(self, value: Any) -> bool:
        raise NotImplementedError

    def place(self) -> dict[str, Any]:
        """This process's `framework`, `rank`, `world` and `threads`."""
        raise NotImplementedError

    def rates(self, optimizer: Any) -> list[float]:
        """Without waiting for a device."""
        raise NotImplementedError

    def steps_taken(self, optimizer: Any) -> int | None:
        """By the optimizer's own count, which a checkpoint restores."""
        raise NotImplementedError

    def parameters(self, optimizer: Any) -> list[Any]:
        raise NotImplementedError

    def state(self, optimizer: Any, parameter: Any) -> list[Any]:
        raise NotImplementedError

    def top_modules(self) -> list[Any]:
        raise NotImplementedError

    def named_modules(self, module: Any) -> list[tuple[str, Any]]:
        raise NotImplementedError

    def as_loss(self, tensor: Any) -> Any:
        """A copy in 32 or 64 bits that holds no graph; None unless it is one number."""
        raise NotImplementedError

    def device_memory(self) -> int | None:
        raise NotImplementedError

    def device_kind(self) -> str:
        raise NotImplementedError

    def follow_calls(self, before: Callable[..., None], after: Callable[..., None]) -> Callable[[], None]:
        """Of every module: `before(module)` and `after(module, arguments, output)`. Gives the function that ends it."""
        raise NotImplementedError

    def is_training(self) -> bool:
        """Whether operations are being recorded for a backward pass."""
        raise NotImplementedError

    def needs_gradient(self, tensor: Any) -> bool:
        raise NotImplementedError

    def number_format(self, tensor: Any) -> str:
        """As in "float32" and "int64"."""
        return str(tensor.dtype).rpartition(".")[2]

    def hidden_formats(self, modules: Sequence[Any]) -> set[str]:
        """Those in which operations are computed, whatever their tensors have."""
        raise NotImplementedError

    def count(self, tensor: Any) -> int:
        raise NotImplementedError

    def shards(self, name: str, parameter: Any, tensor: Any, modules: Sequence[Any]) -> list[Shard]:
        """Of `tensor`, which is the parameter or its gradient. None where its place in the whole is not known."""
        raise NotImplementedError

    def sums(self, tensors: Sequence[Any]) -> list[float]:
        """With one transfer from each device."""
        raise NotImplementedError

    def padded(self, flat: Any, before: int, after: int) -> Any:
        """With so many zeros, as float32."""
        raise NotImplementedError

    def columns_and_norm(self, tensor: Any) -> tuple[Any, Any]:
        """As float32: its sum over all but the last of several dimensions, and its Euclidean norm."""
        raise NotImplementedError

    def values_at(self, flat: Any, places: Sequence[int]) -> list[float]:
        raise NotImplementedError

    def gradient_factor(self, optimizer: Any = None) -> Any:
        """What undoes a scaling of the loss: in a backward pass, or before that optimizer's step. None for 1."""
        raise NotImplementedError
