"""What the probe needs of torch or Paddle."""

from __future__ import annotations

from typing import Any, Callable, Hashable, NamedTuple, Sequence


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
    # Of a gradient that is still to be summed over ranks: which term this is, and its factor.
    term: str = ""
    factor: float = 1


class Place(NamedTuple):
    framework: str
    rank: int
    world: int
    threads: int | str | None


class TensorOps:
    """The few operations that a fingerprint needs. Tensors have `*`, slices, `reshape`, `cpu` and `tolist`."""

    def parts(self, tensor: Any) -> Sequence[Any]:
        """Return the plain tensors that hold this process's share of it."""
        raise NotImplementedError

    def device(self, tensor: Any) -> Hashable:
        raise NotImplementedError

    def is_on_the_cpu(self, tensor: Any) -> bool:
        raise NotImplementedError

    def lanes(self, tensor: Any) -> Any:
        """Return its bits as a vector of integers of at most 32 bits."""
        raise NotImplementedError

    def row_sums(self, lanes: Any, weights: Any) -> Any:
        """Cut the lanes into rows as long as the weights, and return each one's weighted sum in 64 bits."""
        raise NotImplementedError

    def joined(self, vectors: Sequence[Any]) -> Any:
        """Return them as one vector of 64-bit integers."""
        raise NotImplementedError

    def vector(self, numbers: Sequence[int], like: Any) -> Any:
        raise NotImplementedError

    def sums_at(self, vector: Any, places: Any) -> Any:
        """Return its running sum at those places."""
        raise NotImplementedError


class Framework(TensorOps):
    def is_tensor(self, value: Any) -> bool:
        raise NotImplementedError

    def is_made(self, tensor: Any) -> bool:
        """A lazy module's parameter has no shape before the first call."""
        return True

    def place(self) -> Place:
        raise NotImplementedError

    def kernels(self) -> dict[str, str]:
        """Return the settings that choose among kernels which round differently."""
        return {}

    def replicas(self, modules: Sequence[Any]) -> dict[int, int]:
        """Return, by id, the parameters that ranks are declared to hold copies of, each with the lowest such rank."""
        return {}

    def is_shard(self, parameter: Any) -> bool:
        return False

    def data_rank(self, modules: Sequence[Any]) -> int | None:
        """Return this rank's place among those that their wrappers declare to be data-parallel."""
        return None

    def broadcast_in(self, loss: Any) -> list[int] | None:
        """Return the shape of outputs that the loss pairs each with each target."""
        return None

    def are_gradients_scaled(self) -> bool:
        return False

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

    def sums(self, tensors: Sequence[Any]) -> list[Any]:
        """Return a vector of float32 on each device, in which a value is not finite if one of a tensor's is not."""
        raise NotImplementedError

    def padded(self, flat: Any, before: int, after: int) -> Any:
        """With so many zeros, as float32."""
        raise NotImplementedError

    def columns_and_norm(self, tensor: Any) -> tuple[Any, Any]:
        """As float32: its sum over all but the last of several dimensions, and its Euclidean norm."""
        raise NotImplementedError

    def values_at(self, flat: Any, places: Sequence[int]) -> list[float]:
        raise NotImplementedError

    def gradient_factor(self) -> Any:
        """Return what undoes the scaling of the loss in this backward pass, or None."""
        raise NotImplementedError

    def is_capturing(self) -> bool:
        """Tell whether a graph is being captured, which a transfer from the device would break."""
        return False

    def is_split(self, module: Any) -> bool:
        """Tell whether ranks compute with different parts of its weights, as in tensor parallelism."""
        return False

    def is_saved(self, module: Any, buffer: str) -> bool:
        """Tell whether the module's `state_dict` has that buffer."""
        raise NotImplementedError
