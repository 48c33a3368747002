"""A fingerprint notices any change of bits or of places, in each framework and on each device."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from repro.probe.fingerprint import Fingerprints
from tests.support.tools import need_package

SHAPES = st.lists(st.sampled_from([1, 2, 3, 7, 64, 130]), min_size=1, max_size=3) | st.sampled_from(
    [[5000], [3000, 1], [2, 9001], [70, 1024]]
)
TYPES = st.sampled_from(["float16", "float32", "float64"])
examples = settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)


@pytest.fixture(
    params=["torch", "paddle", pytest.param("cuda", marks=pytest.mark.cuda), pytest.param("npu", marks=pytest.mark.npu)]
)
def fingerprint(request):
    """Of a NumPy array."""
    if request.param == "paddle":
        need_package("paddle")
        import paddle

        from repro.probe.of_paddle import Paddle

        prints, convert = Fingerprints(Paddle(paddle)), paddle.to_tensor
    else:
        need_package("torch")
        device = "cpu" if request.param == "torch" else request.param
        request.getfixturevalue("claim_device")(device)
        import torch

        from repro.probe.of_torch import Torch

        prints, convert = Fingerprints(Torch(torch)), lambda array: torch.tensor(array.copy(), device=device)
    # Beside another tensor, whose presence must not matter.
    return lambda array, *others: prints.of([*([convert(one)] for one in others), [convert(array)]])[0][-1]


def made(shape, kind, seed):
    import numpy as np

    return (np.random.default_rng(seed).standard_normal(shape) + 0.01).astype(kind)


@examples
@given(SHAPES, TYPES, st.integers(0, 2**32))
def test_small_changes_show(fingerprint, shape, kind, seed):
    array = made(shape, kind, seed)
    flipped = array.copy()
    flipped.reshape(-1).view("uint8")[seed % array.nbytes] ^= 1 << seed % 8
    assert fingerprint(array) == fingerprint(array.copy(), made([9, 300], "float32", 0))
    assert fingerprint(array) not in (fingerprint(flipped), fingerprint(-array))


@examples
@given(SHAPES, TYPES, st.integers(0, 2**32), st.sampled_from([1, 2, 32, 2048, 4096, 65536]))
def test_a_change_of_places_or_of_two_signs_shows(fingerprint, shape, kind, seed, distance):
    import numpy as np

    array = made(shape, kind, seed)
    places = [seed % array.size, (seed + distance) % array.size]
    swapped, negated = array.copy(), array.copy()
    swapped.flat[places] = array.flat[places[::-1]]
    negated.flat[places] *= -1
    for changed in (swapped, negated, *(np.roll(array, distance, axis) for axis in range(array.ndim))):
        assert (fingerprint(array) == fingerprint(changed)) == (array.tobytes() == changed.tobytes())


def test_the_frameworks_and_devices_agree(fingerprint):
    """The number is in stored records, so another one needs a new FINGERPRINT_VERSION."""
    import numpy as np

    assert fingerprint(np.arange(70_000, dtype="int32") * 30_011) == 108881406429249916


@pytest.mark.parametrize("layout", ["flat", "transposed", "odd-rows"])
def test_a_huge_tensor_needs_little_memory_beside_it(layout):
    need_package("torch")
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    from repro.probe.fingerprint import _Adder
    from repro.probe.of_torch import Torch

    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            self.size = max(self.size, 0 if op.is_view else result.nbytes)
            return result

    whole = torch.empty(2000, 50257, dtype=torch.bfloat16, device="meta")
    tensor = {"flat": whole.view(-1)[1:], "transposed": whole.T, "odd-rows": whole}[layout]
    with Largest() as largest:
        adder = _Adder(Torch(torch), tensor)
        adder.rows_of([adder.begin(tensor)])
    assert 0 < largest.size <= 32 << 20


def test_constant_tensors_differ(fingerprint):
    array = made([64, 128], "float32", 0) * 0
    assert len({fingerprint(abs(array) + number) for number in (0, 1, -1, 2)}) == 4


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_a_part_of_paddles_fused_buffer_gives_its_values_fingerprint(kind):
    need_package("paddle")
    import paddle

    from repro.probe.of_paddle import Paddle

    array, prints = made([40_000], kind, 0), Fingerprints(Paddle(paddle))
    whole = paddle.to_tensor(array)
    for start, end in ((39_990, 40_000), (3, 20_003), (20_000, 40_000)):
        for part in (whole[start:end], whole._slice(start, end)):
            assert prints.of([[part]]) == prints.of([[paddle.to_tensor(array[start:end])]])


def test_any_layout_of_a_tensor_gives_its_values_fingerprint():
    need_package("torch")
    import torch

    from repro.probe.of_torch import Torch

    def of(tensor):
        return Fingerprints(Torch(torch)).of([[tensor]])[0]

    whole = torch.randn(130 * 64 + 1)
    for tensor in (
        whole[1:].view(130, 64),
        whole[1:].view(130, 64).T,
        whole[::2],
        whole[5],
        whole.bfloat16()[3:],
        whole > 0,
        torch.randn(3, 300, 301).permute(0, 2, 1),
        torch.randn(200_001)[::2],
    ):
        assert of(tensor) == of(tensor.clone(memory_format=torch.contiguous_format))
    assert of(torch.eye(3).to_sparse()) != of((2 * torch.eye(3)).to_sparse())
    assert of(torch.empty(9, device="meta")) == [0]


def test_many_tensors_share_their_kernels_and_one_transfer():
    need_package("torch")
    import torch
    from torch.overrides import TorchFunctionMode

    from repro.probe.fingerprint import Fingerprints
    from repro.probe.of_torch import Torch

    class Calls(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return function(*args, **kwargs or {})

    fingerprints, names = Fingerprints(Torch(torch)), []
    fingerprints.of([[torch.ones(3)]])
    groups = [[torch.ones(100 + number)] for number in range(500)]
    with Calls():
        fingerprints.of(groups)
    assert (names.count("tolist"), names.count("item")) == (1, 0)
    assert 0 < sum(name in ("mul", "sum", "cumsum", "cat") for name in names) < 10
