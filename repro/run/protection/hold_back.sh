# shellcheck shell=bash disable=SC2154 # The file that sources this one sets the _repro_ settings.
# Loaded through BASH_ENV into every bash of a run in a mirror. It keeps the script's own changes inside that mirror.

_repro_hold_back=${BASH_SOURCE[0]}

for _repro_name in "${_repro_held_programs[@]}"; do
  eval "function $_repro_name { \"\${_repro_holder[@]}\" $_repro_name \"\$@\"; }"
done

# _repro_place QUESTION PATH. A file of the mirror's own needs no question, so that a loop of `echo >>` stays quick.
_repro_place() {
  local folder=.
  [[ ${2-} != */* ]] || folder=${2%/*}/
  if [[ ! -L ${2-} && ! -s ${2-} || $1 == --appended && ! -L $2 ]] && CDPATH='' builtin cd -P -- "$folder" 2>/dev/null; then
    [[ $PWD/ != "$_repro_mirror"/* ]] || { printf %s "${2-}"; return; }
    builtin cd -- "$OLDPWD" || return
  fi
  "${_repro_holder[@]}" "$@"
}

# redirections.py puts these into the script's text. Each runs in a subshell.
_repro_replaced() { { set +x; } 2>/dev/null; _repro_place --replaced "$@"; }
_repro_appended() { { set +x; } 2>/dev/null; _repro_place --appended "$@"; }
_repro_script() {
  { set +x; } 2>/dev/null
  if [[ -f ${1-} || -f $_repro_mirror${1-} ]]; then "${_repro_holder[@]}" --script "$1"; else printf %s "${1-}"; fi
}
_repro_text() {
  { set +x; } 2>/dev/null
  local IFS=' '
  case " $*" in
    *'>'* | *eval* | *source* | *[[:space:]\;\&\|\(]'. '*) printf %s "$*" | "${_repro_holder[@]}" --text ;;
    *) printf %s "$*" ;;
  esac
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
