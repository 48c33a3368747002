#!/bin/bash -p
# shellcheck disable=SC2154 # The session's settings.sh sets the _repro_ settings.
# Stands in for an intercepted program: linked under its name, or called as `stub PLACE PROGRAM ARGUMENTS`.
# -p keeps BASH_ENV and the script's functions out. Names start with _r, so that no exported variable is changed.

shopt -s extglob
if [[ $0 == */stub ]]; then
  _r_session=${0%/*} _r_place=$1 _r_program=$2
  shift 2
else
  _r_session=${0%/bin/*} _r_place=${_REPRO_AT-} _r_program=${0##*/}
fi
_r_name=${_r_program##*/}
# shellcheck source=/dev/null
. "$_r_session/settings.sh"

# Sets _r_kind: launch, helper (which really runs), or the effect of a step that a trace only records.
classify() {
  _r_kind=launch
  case $_r_name in
    python | python[23]*) classify_python "$@" ;;
    git) [[ " $* " == *\ @(clone|fetch|pull|push|submodule|lfs)\ * ]] && _r_kind=download || _r_kind=helper ;;
    *) _r_kind=${_repro_kinds[$_r_name]-launch} ;;
  esac
  local _r_use=${_repro_subcommands[$_r_name]-}
  [[ ! $_r_use || " $* " == *" ${_r_use#* } "* ]] || _r_kind=${_r_use%% *}
}

classify_python() {
  local _r_module
  while (($#)); do
    case $1 in
      - | --version | --help | -*([bBdEiIOPqsSuv])[cVh]*) break ;;
      -*([bBdEiIOPqsSuv])m*)
        _r_module=${1#*m}
        case ${_r_module:-${2-}} in
          pip | venv | virtualenv | ensurepip) _r_kind=install ;;
          json.tool | platform | site | sysconfig | uuid | base64) _r_kind=helper ;;
        esac
        return
        ;;
      -W | -X) shift ;;
      -*) ;;
      /dev/*) break ;;
      *) is_a_recipe "$1" && break || return 0 ;;
    esac
    shift
  done
  _r_kind=helper
}

# `python recipe.py` is no trainer: it hands its launches to the script that called it.
is_a_recipe() {
  local LC_ALL=C _r_text
  [[ $1 == *.py && -f $1 && -r $1 ]] || return
  IFS= read -r -d '' -n 65536 _r_text <"$1"
  [[ $_r_text == *$'\nfrom repro.api import '* && $_r_text == *$'\ndef plan('* ]] &&
    [[ $_r_text == *'run_recipe('* || $_r_text != *@(__main__|repro.run)* ]]
}

# The words, then where the three streams lead, whether it is in the background, and the environment.
record() {
  [[ ! ${_REPRO_REPEATING-} ]] || return 0
  local _r_streams='' _r_entry _r_environ=()
  if [[ $1 == launch || $1 == tee ]]; then
    _r_streams=$(command -p readlink /proc/$$/fd/0 /proc/$$/fd/1 /proc/$$/fd/2)
  fi
  [[ $1 != launch ]] || printf . >>"$_r_session/launched"
  mapfile -d '' _r_environ </proc/$$/environ
  {
    printf '%s\0' "$1" "$_r_place" $$ "$PWD" $# "$_r_program" "${@:2}" "$_r_streams"
    # Bash starts a background job with SIGINT ignored, or with /dev/null for input.
    trap -p INT
    printf '\0'
    for _r_entry in "${_r_environ[@]}"; do printf '%s\0' "$_r_entry"; done
  } >>"$_r_session/events/$$.$RANDOM.$1"
}

# The script may have made or removed these, which only the sandbox shows.
record_existing() {
  local _r_word _r_found=()
  for _r_word; do [[ ! -e ${_r_word#*=} ]] || _r_found+=("${_r_word#*=}"); done
  record existing "${_r_found[@]}"
}

# A script may write its launch's config, which is gone with the sandbox. Each is a path, then its text.
record_configs() {
  local LC_ALL=C _r_word _r_text _r_trainer='' _r_found=()
  for _r_word; do
    _r_word=${_r_word#*=}
    [[ $_r_trainer || $_r_word != *.py ]] || { _r_trainer=$_r_word; continue; }
    [[ ${_r_word,,} == *.@(yaml|yml|json|toml|py|ini|cfg|conf|gin|jsonnet) && -f $_r_word ]] || continue
    # It fails at the end of a file that is within the limit, and has no NUL.
    IFS= read -r -d '' -n 1048577 _r_text <"$_r_word" || _r_found+=("$_r_word" "$_r_text")
  done 2>/dev/null
  ((!${#_r_found[@]})) || record configs "${_r_found[@]}"
}

record_missing_folders() {
  local _r_word
  for _r_word; do [[ $_r_word != [!-]*/* || -d ${_r_word%/*} ]] || record missing-log-dir "$_r_word"; done
}

# Only once, so that a loop that tries again comes to an end.
should_fail() {
  local _r_line=${_r_place#*|}
  [[ $_repro_failing && ${_r_line%%|*}/${_r_line##*/} == "${_repro_failing%%|*}/${_repro_failing##*/}" ]] || return
  [[ ! -e $_r_session/has-failed ]] && : >"$_r_session/has-failed"
}

run_for_real() {
  PATH=${PATH//"$_r_session/bin:"/}
  if [[ $_repro_mode == trace && $_r_name == python* && ! -x $(type -P -- "$_r_program") ]]; then
    _r_program=$(type -P python3) || _r_program=$_repro_python
  fi
  exec "$_r_program" "$@"
}

# For goldens: what differs between machines and days gets a fixed answer.
answer_stably() {
  case $_r_name in
    date) [[ " $*" == *\ @(-d|--date|-r|-f|-*([uR])d)* ]] || set -- -d "@$_repro_stable" "$@" ;;
    hostname) [[ $* == -[iI] ]] && echo 127.0.0.1 || echo localhost; exit ;;
    whoami) echo user; exit ;;
    nproc) echo 8; exit ;;
    id) [[ $* != @(-un|-nu|-u -n|-n -u) ]] || { echo user; exit; } ;;
    uname) [[ $* != -n ]] || { echo localhost; exit; } ;;
    shuf) set -- --random-source=/dev/zero "$@" ;;
  esac
  TZ=UTC run_for_real "$@"
}

# For goldens: a question about the commit or the branch goes to a made-up repository, since every commit changes them.
answer_about_the_commit() {
  while [[ ${1-} == -* ]]; do [[ $1 == -[Cc] ]] && shift; shift; done
  case "$* " in
    describe*' --abbrev=0 '* | *' -- '* | rev-parse*' --'@(show-|git-|is-|absolute)* | show*' HEAD:'*) return ;;
    @(rev-parse|rev-list)*' '@(HEAD|@)[\ ^]* | @(log|show|describe|status|diff|symbolic-ref)\ * | 'branch --show-current ') ;;
    *) return ;;
  esac
  local _r_git=$_r_session/git-$$ _r_who
  PATH=${PATH//"$_r_session/bin:"/}
  for _r_who in AUTHOR COMMITTER; do
    export "GIT_${_r_who}_NAME=user" "GIT_${_r_who}_EMAIL=user@localhost" "GIT_${_r_who}_DATE=$_repro_stable +0000"
  done
  unset GIT_DIR GIT_WORK_TREE
  export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null TZ=UTC
  git init -q --template= "$_r_git" 2>/dev/null && cd "$_r_git" && git symbolic-ref HEAD refs/heads/main &&
    git commit -q --allow-empty -m commit && git tag -a -m release v0 && exec git "$@"
}

classify "$@"
[[ $_r_name != git || $_r_kind != helper || ! $_repro_effects ]] || answer_about_the_commit "$@"
case $_repro_mode:$_r_kind in
  run:launch) exec "$_repro_python" -I -S "$_repro_pass_through" "$_r_session" "$_r_place" "$_r_program" "$@" ;;
  run:* | *:helper) run_for_real "$@" ;;
  *:varying) answer_stably "$@" ;;
  *:tee)
    record tee "$@"
    [[ ! $_repro_examining ]] || record_missing_folders "$@"
    run_for_real "$@"
    ;;
  *:launch)
    record launch "$@"
    record_configs "$@"
    [[ ! $_repro_examining ]] || record_existing "$@"
    ! should_fail || { record failed; exit 1; }
    ;;
  *) record "$_r_kind" "$@" ;;
esac
