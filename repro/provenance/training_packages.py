"""Which packages make up a training stack."""

# The starts of names.
_ON_EVERY_NODE = ("torch", "paddle", "nvidia-nccl", "transformers", "deepspeed", "verl", "megatron", "accelerate")
_ALSO_NUMERIC = ("nvidia", "tokenizers", "datasets", "flash", "triton", "numpy", "peft")
# A golden curve is exact only where these have its versions. A name added here loosens the old goldens.
IN_A_GOLDEN = ("torch", "torch-npu", "transformers", "paddlepaddle", "paddlepaddle-gpu", "numpy")


def must_agree(package: str) -> bool:
    """Whether the nodes of a job need the same version of it."""
    return package.startswith(_ON_EVERY_NODE)


def may_move_a_loss(package: str) -> bool:
    return package == "python" or package.startswith((*_ON_EVERY_NODE, *_ALSO_NUMERIC))
