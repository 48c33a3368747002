"""The named caches of compilers and downloads. What is in them is neither a run's data nor its result."""

from __future__ import annotations

import os
from typing import Iterator, Mapping

# The caches inside each root. The rest of a root, such as ~/.cache or HF_HOME, is the user's own.
_IN_HOME = (".triton", ".nv", ".cupy", ".keras/datasets", ".keras/models", ".paddlenlp/models", "ascend/log")
_IN_XDG_CACHE = (
    *("torch_extensions", "pip", "uv", "vllm", "flashinfer", "cupy", "numba", "ccache", "jax", "fontconfig"),
    *("matplotlib", "whisper", "clip", "paddle/dataset", "paddle/hapi", "modelscope/hub", "wandb"),
)
_IN_HF_HOME = ("hub", "xet", "modules", "assets", "datasets/downloads")
_IN_TORCH_HOME = ("hub", "kernels")
_VARIABLES = (
    *("HF_MODULES_CACHE", "HF_XET_CACHE", "HF_ASSETS_CACHE", "MODELSCOPE_CACHE", "TORCH_EXTENSIONS_DIR"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR", "VLLM_CACHE_ROOT"),
    *("ASCEND_CACHE_PATH", "PIP_CACHE_DIR", "UV_CACHE_DIR", "WANDB_CACHE_DIR", "PYTHONPYCACHEPREFIX"),
)
# People point these at a folder that holds their own files too.
HUB_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")


def home_of(environ: Mapping[str, str]) -> str:
    return environ.get("HOME") or os.path.expanduser("~")


def _xdg_cache(environ: Mapping[str, str]) -> str:
    return environ.get("XDG_CACHE_HOME") or f"{home_of(environ)}/.cache"


def hf_home(environ: Mapping[str, str]) -> str:
    return environ.get("HF_HOME") or f"{_xdg_cache(environ)}/huggingface"


def named_caches(environ: Mapping[str, str]) -> Iterator[str]:
    """Yield their paths, which may be relative, and need not exist."""
    roots = (
        (home_of(environ), _IN_HOME),
        (_xdg_cache(environ), _IN_XDG_CACHE),
        (hf_home(environ), _IN_HF_HOME),
        (environ.get("TORCH_HOME") or f"{_xdg_cache(environ)}/torch", _IN_TORCH_HOME),
    )
    yield from (f"{root}/{name}" for root, names in roots for name in names)
    yield from (environ[name] for name in (*_VARIABLES, *HUB_VARIABLES) if environ.get(name))
