#!/usr/bin/env bash
# `repro zipformer` under the name of icefall's script. Run it with --help for the options.

[ -n "${BASH_VERSION-}" ] || exec bash "$0" "$@"

# A copy of this file elsewhere finds the installed repro_shim.sh on PATH.
# shellcheck source=legacy_sh/repro_shim.sh
. "$(dirname "$(readlink -f "$0")")/repro_shim.sh" 2>/dev/null || . repro_shim.sh 2>/dev/null ||
  { echo "$0: repro_shim.sh is neither beside this file nor on PATH; link to the file, do not copy it" >&2; exit 1; }
repro_exec zipformer "$@"
