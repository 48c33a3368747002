# shellcheck shell=bash disable=SC2154 # The file that sources this one sets the _repro_ settings.
# Loaded through BASH_ENV into every bash of a run in a mirror. It keeps the script's own changes inside that mirror.

_repro_hold_back=${BASH_SOURCE[0]}

# Whether all these paths are the mirror's own, with no link on the way. Then there is no need to start Python.
_repro_are_own() {
  local path
  [[ $(builtin pwd -P)/ == "$_repro_mirror"/* ]] || return 1
  for path; do
    [[ $path != "$PWD"/* ]] || path=${path#"$PWD"/}
    [[ $path != /* && $path != *..* ]] || return 1
    while [[ ! -L $path && $path == */* ]]; do path=${path%/*}; done
    [[ ! -L $path ]] || return 1
  done
}

_repro_hold() {
  case $1 in
    rm | rmdir | mkdir | tee | touch) ! _repro_are_own "${@:2}" || { builtin command "$@"; return; } ;;
  esac
  "${_repro_holder[@]}" "$@"
}

for _repro_name in "${_repro_held_programs[@]}"; do
  eval "function $_repro_name { { local -; set +exE; } 2>/dev/null; _repro_hold $_repro_name \"\$@\" || return; }"
done

# _repro_place QUESTION PATH
_repro_place() {
  if _repro_are_own "${2-}"; then printf %s "${2-}"; else "${_repro_holder[@]}" "$@"; fi
}

# Whether this text may redirect to a file, or run more text.
_repro_needs_rewriting() {
  ((${#1} < 20000)) || return 0
  local text=" ${1//2>&1/}"
  case ${text//>\/dev\/null/} in
    *'>'* | *eval* | *source* | *[[:space:]\;\&\|\(].[[:space:]]*) return 0 ;;
  esac
  return 1
}

# redirections.py puts these into the script's text. Each runs in a subshell.
_repro_replaced() { { set +x; } 2>/dev/null; _repro_place --replaced "$@"; }
_repro_appended() { { set +x; } 2>/dev/null; _repro_place --appended "$@"; }
_repro_script() {
  { set +x; } 2>/dev/null
  if [[ ${1-} == /* && -f $_repro_mirror$1 ]] || { [[ -f ${1-} ]] && _repro_needs_rewriting "$(<"$1")"; }; then
    "${_repro_holder[@]}" --script "$1"
  else
    printf %s "${1-}"
  fi
}
_repro_text() {
  { set +x; } 2>/dev/null
  local IFS=' '
  if _repro_needs_rewriting "$*"; then printf %s "$*" | "${_repro_holder[@]}" --text; else printf %s "$*"; fi
}

# _repro_change_folder cd|pushd ARGUMENTS
_repro_change_folder() {
  local last=${*: -1} before=$PWD place
  if [[ $last == /* && ! -e $last && -d $_repro_mirror$last ]]; then
    set -- "${@:1:$#-1}" "$_repro_mirror$last"
  fi
  builtin "$@" || return
  [[ $(builtin pwd -P)/ != "$_repro_mirror"/* ]] || return 0
  # Outside the mirror, the next command would change real files.
  place=$("${_repro_holder[@]}" --folder "$PWD") && builtin cd -- "$place" || exit 2
  OLDPWD=$before
}
cd() { _repro_change_folder cd "$@"; }
pushd() { _repro_change_folder pushd "$@"; }

_repro_before=${OLDPWD-}
_repro_change_folder cd .
OLDPWD=$_repro_before

# Bash opens its script only after this file. Where the script is elsewhere now, bash is started again.
_repro_rewrite_own_text() {
  local words index old new
  mapfile -d '' words </proc/$$/cmdline
  if [[ ${BASH_EXECUTION_STRING+set} ]]; then
    old=${BASH_EXECUTION_STRING%"${BASH_EXECUTION_STRING##*[!$'\n']}"}
    for index in "${!words[@]}"; do [[ ${words[index]} != "$BASH_EXECUTION_STRING" ]] || break; done
    new=$(_repro_text "$old") || exit 2
  else
    index=$((${#words[@]} - $1 - 1)) old=${words[index]}
    ((index)) || return 0
    new=$(_repro_script "$old") || exit 2
  fi
  [[ $new != "$old" ]] || return 0
  words[index]=$new
  exec "$BASH" "${words[@]:1}"
}
_repro_rewrite_own_text $#
