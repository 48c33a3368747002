"""The shell helpers that repro ships, for which a port calls their twins in Python."""

from __future__ import annotations

import re

_YAML_HELPERS = "pglbox_util.sh"
_SOURCING = r"(?m)(?:^|[;&|({]|\b(?:then|do|else))[ \t]*(?:\.|source)[ \t]+(.*)"
# A call that `script.parse_yaml2` replaces.
_PLAIN_CALL = r"""(?:\$\(|`) *parse_yaml2(?: +[\w./${}"'-]+){2} *[)`]"""


def sources_a_file(source: str) -> bool:
    """Tell whether the script sources one that stays in bash."""
    return any(
        not ("parse_options.sh" in one or is_only_for_yaml(one, source)) for one in re.findall(_SOURCING, source)
    )


def has_yaml_helpers(source: str) -> bool:
    return any(_YAML_HELPERS in one for one in re.findall(_SOURCING, source))


def is_only_for_yaml(word: str, source: str) -> bool:
    """Tell whether the word names our own copy of the helpers, of which the script needs nothing in bash."""
    is_ours = _YAML_HELPERS in word and re.search(r"repro helpers|legacy_sh/shared/", word)
    in_bash = re.search(r"parse_yaml2|modify_yaml|(info|warn|fatal)_log", re.sub(_PLAIN_CALL, "", source))
    return bool(is_ours) and not in_bash
