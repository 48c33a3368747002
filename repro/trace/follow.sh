#!/bin/bash -p
# shellcheck disable=SC2154 # The session's settings.sh sets the _repro_ settings.
# `follow PROGRAM ARGUMENTS` starts a program that would hide its launches, in such a way that the interceptor sees them.
# Linked as `start`, it is what xargs and find call in the place of their command.

shopt -s extglob
_r_session=${0%/*}
# shellcheck source=/dev/null
. "$_r_session/settings.sh"
export BASH_ENV=${BASH_ENV:-$_r_session/env.sh}

# sh reads no BASH_ENV, so bash takes its place.
as_bash() {
  local _r_shell _r_word
  _r_shell=$(type -P -- "$1") || exec "$@"
  _REPRO_IN_PLACE_OF='sh'
  [[ ! $_r_shell -ef /bin/dash ]] || _REPRO_IN_PLACE_OF=dash
  shift
  for _r_word; do [[ $_r_word == -+([euvx]) ]] || break; done
  # What is only bash's syntax must fail as it does without us. A held-back script may not get out of sight, though.
  if [[ $_r_word == [!-]* && -f $_r_word && ! $_repro_held ]] && ! "$_r_shell" -n "$_r_word" 2>/dev/null; then
    exec "$_r_shell" "$@"
  fi
  export _REPRO_IN_PLACE_OF
  exec "$_repro_bash" "$@"
}

# Whether the program may launch, or is held back. xargs may start another one a million times.
is_of_interest() {
  local _r_path
  [[ "$_repro_intercepted$_repro_wrappers$_repro_held sh dash bash " != *" ${1##*/} "* && $1 != *python* ]] || return 0
  _r_path=$(type -P -- "$1") && [[ $_r_path != ?(/usr)/?(s)bin/* ]]
}

follow_xargs() {
  local _r_words=("$1")
  shift
  while [[ ${1-} == -* ]]; do
    _r_words+=("$1")
    shift
    case ${_r_words[-1]} in
      --) break ;;
      -*([0oprtx])[adEILnPs] | --@(arg-file|delimiter|max-args|max-procs|max-chars|process-slot-var))
        (($#)) && _r_words+=("$1") && shift
        ;;
    esac
  done
  if (($#)) && is_of_interest "$1"; then
    # As an argument, its name would be subject to -I.
    export _REPRO_PROGRAM=$1
    set -- "$_r_session/start" "${@:2}"
  fi
  exec "${_r_words[@]}" "$@"
}

follow_find() {
  local _r_word _r_before='' _r_words=()
  for _r_word; do
    [[ $_r_before != -exec?(dir) ]] || ! is_of_interest "$_r_word" || _r_words+=("$_r_session/start")
    _r_words+=("$_r_word") _r_before=$_r_word
  done
  exec "${_r_words[@]}"
}

follow_file() {
  local _r_file _r_line _r_words
  _r_file=$(type -P -- "$1") && IFS= read -r -n 256 _r_line <"$_r_file"
  read -r -a _r_words <<<"${_r_line#'#!'}"
  [[ ${_r_words[0]-} != */env ]] || _r_words=("${_r_words[@]:1}")
  [[ ${_r_words[0]-} != ?(*/)?(da)sh ]] || as_bash "${_r_words[@]}" "$_r_file" "${@:2}"
  exec "$@"
}

if [[ $0 == */start ]]; then
  set -- ${_REPRO_PROGRAM:+"$_REPRO_PROGRAM"} "$@"
  unset _REPRO_PROGRAM
  exec "$_repro_bash" -c 'exec "$@"' bash "$@"
fi
case ${1##*/} in
  sh | dash) as_bash "$@" ;;
  xargs) follow_xargs "$@" ;;
  find) follow_find "$@" ;;
  *) follow_file "$@" ;;
esac
