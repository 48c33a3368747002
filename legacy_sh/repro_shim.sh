# shellcheck shell=bash
# Shared by the entry points beside this file: finds a Python that has repro, and hands over to it.
# Nothing is exported or activated, so the trainer gets the caller's environment.

# Both programs get a folder to import repro from (or none), in place of the current directory.
_repro_import='import sys
root = sys.argv.pop(1)
sys.path[:] = [entry for entry in [root] + sys.path if entry]'
_repro_probe="$_repro_import
assert sys.version_info >= (3, 10)
import repro.cli.legacy
print(sys.executable)"
_repro_start="$_repro_import
from repro.cli.legacy import main
sys.exit(main())"

# The interpreters to try, one to a line. $1 is this file's folder.
_repro_candidates() {
  if [[ -n ${REPRO_PYTHON-} ]]; then
    printf '%s\n' "$REPRO_PYTHON"
    return
  fi
  _repro_interpreter_of "$1/repro"
  [[ ! -f $1/repro ]] || printf '%s\n' "$1/python"
  _repro_interpreter_of "$(type -P repro)"
  printf '%s\n' "$1/../.venv/bin/python" python3 python
}

_repro_interpreter_of() {
  local _repro_first _repro_rest
  [[ -f $1 ]] && read -r _repro_first _repro_rest <"$1" && [[ $_repro_first == '#!'*/python* ]] &&
    printf '%s\n' "${_repro_first#'#!'}"
  return 0
}

# repro_exec RECIPE [ARGUMENTS]
repro_exec() {
  local _repro_here _repro_roots=('') _repro_root _repro_candidate _repro_python
  _repro_here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
  # A checkout also runs with no install.
  [[ ! -f $_repro_here/../repro/cli/legacy.py ]] || _repro_roots+=("${_repro_here%/*}")
  for _repro_root in "${_repro_roots[@]}"; do
    _repro_python=$(_repro_candidates "$_repro_here" | while IFS= read -r _repro_candidate; do
      # The probe names the real interpreter: a wrapper such as pyenv's would change PATH.
      "$_repro_candidate" -c "$_repro_probe" "$_repro_root" </dev/null && break
    done 2>/dev/null) || true
    [[ -z $_repro_python ]] || exec "${_repro_python##*$'\n'}" -c "$_repro_start" "$_repro_root" "$0" "$@"
  done
  if [[ -n ${REPRO_PYTHON-} ]]; then
    echo "$0: REPRO_PYTHON=$REPRO_PYTHON is not a Python 3.10 or newer that has repro; install it there" >&2
  else
    echo "$0: found no Python 3.10 or newer that has repro; install it, or name one in REPRO_PYTHON" >&2
  fi
  exit 1
}
