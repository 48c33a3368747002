"""Made-up secrets. They are put together here, so that no scanner finds one in the source."""

import random
import string

_DRAW = random.Random(7)
_HEX, _UPPER = "0123456789abcdef", string.ascii_uppercase + string.digits


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_DRAW.choices(alphabet, k=length))


def _key_block(kind):
    return f"-----BEGIN {kind} KEY-----\n{made_up(64)}\n{made_up(64)}\n-----END {kind} KEY-----"


TOKENS = {
    "hugging face": "hf_" + made_up(34, string.ascii_letters),
    "github": "ghp_" + made_up(36),
    "github, fine-grained": "github_pat_" + made_up(22) + "_" + made_up(59),
    "gitlab": "glpat-" + made_up(20),
    "openai": "sk-proj-" + made_up(48),
    "anthropic": "sk-ant-api03-" + made_up(80),
    "aws": "AKIA" + made_up(16, _UPPER),
    "aliyun": "LTAI" + made_up(20),
    "google": "AIza" + made_up(35),
    "slack": "xoxb-" + made_up(12, string.digits) + "-" + made_up(24),
    "stripe": "sk_live_" + made_up(24),
    "pypi": "pypi-AgE" + made_up(60),
    "nvidia": "nvapi-" + made_up(64),
    "databricks": "dapi" + made_up(32, _HEX),
    "jwt": ".".join(["eyJ" + made_up(20), "eyJ" + made_up(40), made_up(43)]),
    "private key": _key_block("RSA PRIVATE"),
}
