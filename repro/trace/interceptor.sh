# shellcheck shell=bash disable=SC2154 # The session's env.sh sets the _repro_ settings, then sources this file.
# Loaded through BASH_ENV into every bash of a traced or supervised script.
#
# A DEBUG trap sees each command before it runs. Where the command is of interest, the trap defines a function of its
# name, which lasts for that one command. Nothing here may use =~, which would replace the script's BASH_REMATCH.

if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
  echo "repro: error: scripts need bash 4.4 or newer, and this is $BASH_VERSION; put a newer one first on PATH" >&2
  exit 1
fi

_repro_self=${BASH_SOURCE[0]} _repro_armed='' _repro_count=0 _repro_pid=$$
# A command's place in the order: for each shell that it is nested in, a count of commands and a process id.
_repro_order=${_REPRO_AT:+${_REPRO_AT%%|*}.$$.}
_repro_nested=${_REPRO_AT:+yes}
export _REPRO_AT=${_REPRO_AT:-0||}
_repro_origin=${_REPRO_AT#*|} _repro_last_sleep='' _repro_sleeps=0 _repro_job='' _repro_asked='' _repro_polled=''
# follow.sh has started this bash in the place of that shell.
_repro_in_place_of=${_REPRO_IN_PLACE_OF-}
unset _REPRO_IN_PLACE_OF
if [[ $_repro_in_place_of == dash ]]; then
  shopt -s xpg_echo
  set +B
  enable -n source pushd popd let
fi
if [[ $_repro_stable ]]; then
  # Bash reseeds its own RANDOM in every fork. Once unset, it is a plain variable.
  unset RANDOM
  RANDOM=1 HOSTNAME=localhost
fi

# _repro_record KIND WORDS
_repro_record() {
  printf '%s\0' "$1" "$_REPRO_AT" "$BASHPID" "$PWD" $(($# - 1)) "${@:2}" \
    >>"$_repro_session/events/$BASHPID.$_repro_count.$1"
}

# Moves the first word of _repro_rest, with its quotes and substitutions, to _repro_word.
_repro_next_word() {
  local open='' stops plain char turns=0
  _repro_word='' _repro_rest=${_repro_rest#' '}
  while [[ $_repro_rest ]] && ((++turns < 400)); do
    case ${open: -1} in
      \') stops="[']" ;;
      '') stops=$'[ \\\\\'"`({]' ;;
      *) stops=$'[\\\\\'"`(){}]' ;;
    esac
    # shellcheck disable=SC2295 # It is a pattern.
    plain=${_repro_rest%%$stops*}
    char=${_repro_rest:${#plain}:1}
    [[ $char != \\ ]] || char=${_repro_rest:${#plain}:2}
    _repro_rest=${_repro_rest:${#plain}+${#char}} _repro_word+=$plain
    [[ $char != ' ' ]] || return 0
    case ${open: -1}$char in
      "''" | '""' | '``' | '()' | '{}') open=${open%?} ;;
      '"(' | '"{') [[ $_repro_word != *'$' ]] || open+=$char ;;
      \"\' | *\\*) ;;
      *[\'\"\`\(\{]) open+=$char ;;
    esac
    _repro_word+=$char
  done
  [[ ! $_repro_rest ]] || _repro_word='' _repro_rest=''
}

# Whether expanding a word once more changes nothing. Substitutions are let through where they name a program or file.
_repro_is_safe() {
  # shellcheck disable=SC2016
  case $1 in
    [\<\>\&]* | [0-9][\<\>]* | '{'*'}'[\<\>]* | *'$(('* | *'${'*[?=]*'}'* | *[\<\>]'('*) return 1 ;;
    *[\(\`]'which '* | *[\(\`]'command -v '* | *[\(\`]'type -'[pP]' '*) ;;
    *'$('* | *'`'*)
      # A real run repeats one only where it leads to a launcher, as in "$(dirname "$0")/env/bin/python".
      local last=${1##*/}
      [[ $1 == *[\)\`]*/* ]] && { [[ $_repro_mode == trace ]] || _repro_is_intercepted "${last%\"}"; }
      ;;
  esac
}

# _repro_mention e|u NAME, for an export or an unset.
# Setting a variable to the value that it has here, or unsetting an absent one, would otherwise leave no mark.
_repro_mention() {
  # Stored goldens of launches under sh have no such marks.
  [[ ! $_repro_in_place_of ]] || return 0
  [[ $2 == *[![:alnum:]_]* || "${_REPRO_NAMED-} " == *" $1$2 "* ]] || export _REPRO_NAMED="${_REPRO_NAMED-} $1$2"
}

# A loop that sleeps again and again, and launches nothing, waits for a server or a file that a trace does not bring.
_repro_waits_in_vain() {
  local launches=
  [[ $_repro_mode == trace ]] || return 1
  [[ ! -e $_repro_session/launched ]] || read -r launches <"$_repro_session/launched"
  [[ $_repro_last_sleep == "${_REPRO_AT#*|} ${#launches}" ]] || _repro_sleeps=0
  _repro_last_sleep="${_REPRO_AT#*|} ${#launches}"
  ((++_repro_sleeps > 100)) && _repro_sleeps=0 && _repro_record wait sleep
}

# Succeeds if the command needs a closer look, which _repro_then then takes in the script's own scope.
_repro_look() {
  _repro_last_argument=$2
  [[ ${BASH_SOURCE[1]-} != "$_repro_self" && ${BASH_SOURCE[1]-} != "${_repro_hold_back:-/}" ]] || return 1
  [[ ! $_repro_armed ]] || { unset -f -- "$_repro_armed"; _repro_armed=; }
  if ((BASHPID != _repro_pid)); then
    _repro_order+=$_repro_count.$BASHPID. _repro_pid=$BASHPID
  fi
  [[ ! $_repro_stable || $BASH_COMMAND != *RANDOM* ]] || RANDOM=$(((${RANDOM:-1} * 1103515245 + 12345) / 65536 % 32768))
  # `bash -c` text has no file, so it keeps the line that started it.
  if [[ ${BASH_SOURCE[1]-} ]]; then
    _repro_file=${BASH_SOURCE[1]}
    [[ $_repro_file == /* ]] || _repro_file=${_repro_files[$_repro_file]:=$PWD/$_repro_file}
    _REPRO_AT="$_repro_order$((++_repro_count))|$1|$_repro_file"
  else
    _REPRO_AT="$_repro_order$((++_repro_count))|$_repro_origin"
  fi
  if [[ $_repro_examining && ! ${_repro_visited[${_REPRO_AT#*|}]-} ]]; then
    _repro_visited[${_REPRO_AT#*|}]=yes
    printf '%s\0' "${_REPRO_AT#*|}" >>"$_repro_session/visited"
  fi
  if [[ $_repro_mode == trace ]]; then
    [[ ${!:-} == "$_repro_job" ]] || _repro_note_job
    [[ ${PATH-} == "$_repro_session/bin:"* ]] || PATH=$_repro_session/bin:${PATH//"$_repro_session/bin:"/}
    [[ $_repro_forgiven != *' failures '* || $_repro_nested ]] || set +e
    [[ $_repro_forgiven != *' variables '* ]] || set +u
  fi

  local _repro_rest=$BASH_COMMAND _repro_word _repro_words
  case ${_repro_rest%% *} in
    unset | export)
      [[ $_repro_mode == run || $_repro_rest == *' -f'* ]] || {
        _repro_next_word
        while _repro_next_word && [[ $_repro_word ]]; do _repro_mention "${BASH_COMMAND::1}" "${_repro_word%%=*}"; done
      }
      return 1
      ;;
    trap)
      # Under -T every function would inherit the script's RETURN trap, and run its clean-up early.
      [[ $_repro_rest != *' RETURN'* ]] || { set +T; [[ $_repro_mode == run ]] || _repro_record return-trap trap; }
      return 1
      ;;
    sleep)
      _repro_polled=$_repro_asked
      ! _repro_waits_in_vain || { _repro_then='break'; return 0; }
      ;;
    echo | local | printf | '[' | '[['* | '(('* | for | case | set | shift | declare | true | :) return 1 ;;
    "$_repro_rest") [[ $_repro_rest != *=* ]] || return 1 ;;
  esac
  while _repro_next_word && [[ $_repro_word == [[:alpha:]_]*=* && ${_repro_word%%=*} != *[/\$\"\']* ]]; do
    [[ $_repro_mode == run || ! $_repro_rest ]] || _repro_mention e "${_repro_word%%=*}"
  done
  [[ $_repro_word ]] && _repro_is_safe "$_repro_word" || return 1
  _repro_words=$_repro_word
  # The second word is the file of `source`, or the program if the first expands to nothing.
  if [[ $_repro_word == @(source|.|cd|pushd|*'$'*) ]]; then
    _repro_next_word
    ! _repro_is_safe "$_repro_word" || _repro_words+=" $_repro_word"
  elif [[ $_repro_word == exec && ( ! $_repro_rest || $_repro_rest == @([\<\>\&\{]|+([0-9])[\<\>])* ) ]]; then
    # Inside a function, its redirections would not last.
    return 1
  fi
  # The mark keeps a launch inside a repeated substitution from being recorded twice.
  _repro_then="export _REPRO_REPEATING=1; _repro_arm $_repro_words; unset _REPRO_REPEATING"
  [[ ! $_repro_effects || " $BASH_COMMAND " != *[\ /]@($_repro_effects)\ * ]] || _repro_note_effect
  [[ $- != *u* ]] || _repro_then="set +u; $_repro_then; set -u"
}

# For a golden: the command's words with their variables filled in. A glob stays, since its files differ by machine.
_repro_note_effect() {
  local _repro_rest=$BASH_COMMAND _repro_word _repro_words=''
  while _repro_next_word && [[ $_repro_word && $_repro_word != *([0-9])[\<\>\&]* ]]; do
    _repro_is_safe "$_repro_word" && [[ $_repro_word != *[\(\`]* ]] || _repro_word=${_repro_word@Q}
    _repro_words+=" $_repro_word"
  done
  _repro_words="_repro_record effect$_repro_words"
  [[ $- == *f* ]] || _repro_words="set -f; $_repro_words; set +f"
  _repro_then="$_repro_words; $_repro_then"
}

_repro_arm() {
  local name=${1-} base=${1-}
  base=${base##*/}
  # A script that has deleted our folder, or has outlived it, goes on as under plain bash.
  [[ ! $_repro_is_optional || -e $_repro_session/stub ]] || return 0
  # A relative name would mislead after a `cd`.
  [[ $name != @(source|.) || ${2-/} == /* || ! $2 ]] || _repro_files[$2]=$PWD/$2
  [[ $name ]] && ! declare -F -- "$name" >/dev/null || return 0
  if _repro_is_intercepted "$base"; then
    # In a trace, a bare name is found on PATH.
    [[ $_repro_mode == trace && $name != */* && $BASH_COMMAND != *PATH=* && $name != kill ]] ||
      _repro_define "$name" _repro_intercept
  elif [[ $_repro_wrappers == *" $base "* ]]; then
    _repro_define "$name" _repro_unwrap
  else
    ! _repro_front_of "$name" "$BASH_COMMAND" || _repro_define "$name" _repro_follow
    [[ $_repro_mode == run ]] || _repro_arm_for_trace "$@"
  fi
  return 0
}

_repro_arm_for_trace() {
  if _repro_is_watched "$1"; then
    _repro_define "$1" _repro_watch
    return
  fi
  case $1 in
    source | .)
      [[ ! ${2-} || -e $2 || $2 == -* ]] || [[ $2 != */* && $(type -P -- "$2") ]] ||
        _repro_lack missing-source "$1" "$2"
      ;;
    cd | pushd)
      [[ ! ${2-} || -e $2 || $2 == [-+]* || ${CDPATH-} ]] || {
        _repro_record missing-folder "$2"
        [[ $_repro_forgiven != *' missing-folder '* ]] || command -p mkdir -p -- "$2"
      }
      ;;
    ulimit) _repro_define ulimit _repro_limit ;;
    exit) [[ $_repro_nested ]] || ((BASHPID != $$)) || _repro_record exit ;;
    nvidia-smi | npu-smi | rocm-smi) _repro_record devices "$1" ;;
    grep | awk | sed | cat | tail | head | cut | sort | wc | jq | ls | find)
      [[ ! -e $_repro_session/launched ]] || _repro_define "$1" _repro_read
      ;;
    */*)
      if [[ ! -e $1 ]]; then
        _repro_lack missing-command "$1" "$1"
      elif [[ ! $_repro_nested ]]; then
        _repro_record helper "$1"
        [[ $_repro_forgiven != *' failures '* ]] || _repro_define "$1" _repro_forgive
      fi
      ;;
  esac
}

_repro_is_watched() {
  [[ $_repro_watched && ! $_repro_nested && ($_repro_watched == *" $1 "* || $1 == */* && -e $1) ]]
}

_repro_is_intercepted() {
  [[ $_repro_intercepted == *" $1 "* || $1 == python[23].[0-9]* && $1 != *-config ]]
}

# Sets _repro_language to that of a program outside the system's folders: sh, bash, python or other. Else it is empty.
_repro_find_language() {
  local file='' folders=${PATH-}: first='' second=''
  _repro_language=
  [[ $1 != */* ]] || file=$1 folders=
  while [[ $folders && ! ( -f $file && -x $file ) ]]; do file=${folders%%:*}/$1 folders=${folders#*:}; done
  [[ -f $file && -x $file && $file != @(/usr|)/@(s|)bin/* ]] || return 0
  { IFS= read -r -n 256 first && IFS= read -r -n 16 second; } 2>/dev/null <"$file" || :
  case "$first " in
    # pip writes these two lines where its Python's path is too long for one.
    '#!'*[/\ ]'sh '* | '#!'*[/\ ]'dash '*)
      [[ $second == "'''exec'"* ]] && _repro_language=python || _repro_language='sh'
      ;;
    '#!'*[/\ ]'bash '*) _repro_language=bash ;;
    '#!'*python*) _repro_language=python ;;
    *) _repro_language=other ;;
  esac
}

# _repro_front_of PROGRAM TEXT: sets _repro_front to the words that must start it, so that we see what it does.
# TEXT is the whole command. It fails where none are needed.
_repro_front_of() {
  local base=${1##*/} _repro_language
  _repro_front=("$_repro_session/stub" "$_REPRO_AT")
  ! _repro_is_intercepted "$base" || return 0
  _repro_find_language "$1"
  if [[ $_repro_held == *" $base "* ]]; then
    _repro_front=("${_repro_holder[@]}")
  elif [[ $_repro_uploaders == *" $base "* ]]; then
    _repro_front=("${_repro_before_uploaders[@]}")
  elif [[ $base == @(sh|dash|xargs) || $_repro_language == sh ]]; then
    _repro_front=("$_repro_session/follow")
  elif [[ $base == find && $2 == *' -exec'* ]]; then
    _repro_front=("$_repro_session/follow")
  elif [[ ( $base == bash || $_repro_language == bash ) && $2 == *'env -'* ]]; then
    # `env -i` drops BASH_ENV.
    _repro_front=("$_repro_session/follow")
  elif [[ $1 == */* && $_repro_launched_by_path == *" $_repro_language "* ]]; then
    :
  elif [[ $_repro_launched_by_name != *" $_repro_language "* ]]; then
    _repro_front=()
    return 1
  fi
}

# _repro_define NAME HANDLER. A failure counts only where the script called it, for `set -e` and the ERR trap.
_repro_define() {
  [[ $1 != *[[:space:]\"\'\$\`\\\;\&\|\<\>\(\)]* ]] || return 0
  eval "function $1 { { local -; set +exE; } 2>/dev/null; $2 '$1' \"\$@\" || return; }" &&
    export -fn -- "${1?}" && _repro_armed=$1
}

# _repro_lack KIND COMMAND NAME
_repro_lack() {
  _repro_record "$1" "$3"
  [[ $_repro_forgiven != *" $1 "* && $_repro_forgiven != *" $1:$3 "* ]] || _repro_define "$2" :
}

_repro_follow() { _repro_front_of "$1" "$*" || :; _repro_start 1 "$@"; }
_repro_call() { _repro_front_of "$1" "$*" || :; builtin command "${_repro_front[@]}" "$@"; }
_repro_read() { _repro_record read "$@"; _repro_call "$@"; }
_repro_watch() {
  [[ ${_REPRO_REPEATING-} ]] || _repro_record watched "$@"
  if [[ $1 == */* && $_repro_forgiven == *' failures '* ]]; then _repro_forgive "$@"; else _repro_call "$@"; fi
}
_repro_limit() { builtin "$@" 2>/dev/null || _repro_record limit "$@"; }
_repro_forgive() { _repro_call "$@" || :; }

_repro_intercept() {
  if [[ $1 == kill ]]; then
    _repro_kill "${@:2}"
  else
    _repro_follow "$@"
  fi
}

# Exported, since a recipe's `kill` runs in a bash of its own.
_repro_note_job() {
  _repro_job=$!
  [[ ! $_repro_watched ]] || _repro_record job "$!"
  export _REPRO_JOBS="${_REPRO_JOBS-} $!"
}

# The script's own background loops must end, or its `wait` never would. They get a moment to reach their launch.
_repro_kill() {
  # A traced server ends at once, so the true answer would be a race. It lives until a line asks again after a sleep.
  if [[ ${1-} == -0 && ${2-} && "${_REPRO_JOBS-} " == *" $2 "* ]]; then
    _repro_asked="${BASH_LINENO[*]} $2"
    [[ $_repro_asked != "$_repro_polled" ]]
    return
  fi
  [[ ${1-} != -[0lL] ]] || { builtin kill "$@"; return; }
  _repro_record kill kill "$@"
  local job
  for job in $(jobs -pr) ${_REPRO_JOBS-}; do
    [[ " $* " != *" $job "* || ! -e /proc/$job ]] || { command -p sleep 0.2; builtin kill "$job" 2>/dev/null || :; }
  done
}

# For `nohup`, `env` and the like: finds the program among the wrapper's options and their values.
_repro_unwrap() {
  local _repro_at _repro_one _repro_found=0
  [[ $1 != command || ${2-} != -* ]] || { builtin "$@"; return; }
  for ((_repro_at = 2; _repro_at <= $#; _repro_at++)); do
    _repro_one=${!_repro_at}
    [[ $_repro_one != -* && $_repro_one != *=* && $_repro_wrappers != *" ${_repro_one##*/} "* ]] || continue
    ! _repro_front_of "$_repro_one" "$*" || { _repro_found=$_repro_at; break; }
    ! type -t -- "$_repro_one" >/dev/null || break
  done
  if [[ $_repro_mode:$1 == trace:exec && ${2-} == [!-]* ]]; then
    { ((_repro_found)) && _repro_is_intercepted "${_repro_one##*/}"; } || _repro_before_exec "${@:2}"
  fi
  _repro_start "$_repro_found" "$@"
}

# Records what the same command would leave without `exec`.
_repro_before_exec() {
  if [[ $1 == */* && ! -e $1 ]]; then
    _repro_record missing-command "$1"
  elif [[ $1 != */* ]] && ! type -P -- "$1" >/dev/null; then
    command_not_found_handle "$@"
    exit
  elif _repro_is_watched "$1"; then
    _repro_record watched "$@"
  fi
}

# Bash shields a background program from Ctrl-C, and a background function only from SIGQUIT.
_repro_keep_ignoring() {
  local IFS=$' \t' _repro_name _repro_mask
  while read -r _repro_name _repro_mask && [[ $_repro_name != SigIgn: ]]; do :; done <"/proc/$BASHPID/status"
  ((!(16#${_repro_mask: -1} & 4))) || [[ $(trap -p QUIT) ]] || trap '' INT QUIT
}

# _repro_start INDEX WORDS: runs the words, with _repro_front before the one at INDEX, unless that is 0.
_repro_start() {
  local _repro_index=$1
  shift
  if ((_repro_index)); then
    set -- "${@:1:_repro_index-1}" "${_repro_front[@]}" "${@:_repro_index}"
    # These change nothing that a trace records, and may be absent or fail here.
    [[ $_repro_mode:${1##*/} != trace:@(sudo|numactl|taskset|time|stdbuf|nsys|ncu|msprof|py-spy|strace) ]] ||
      shift $((_repro_index - 1))
  fi
  if [[ $1 == exec ]]; then
    builtin "$@"
  elif ((BASHPID != _repro_pid)) && [[ $1 != command && $- == *T* ]]; then
    # In a pipeline or the background this shell was forked for the command, and $! must be the program.
    [[ $_repro_mode == trace ]] || _repro_keep_ignoring
    builtin exec "$@"
  else
    builtin command "$@"
  fi
}

if [[ $_repro_mode == trace ]]; then
  command_not_found_handle() {
    { set +x; } 2>/dev/null
    _repro_record missing-command "$@"
    [[ $_repro_forgiven != *' missing-command '* && $_repro_forgiven != *" missing-command:$1 "* ]] || return 0
    printf '%s: line %s: %s: command not found\n' "${BASH_SOURCE[1]-bash}" "${BASH_LINENO[0]}" "$1" >&2
    return 127
  }
fi

declare -A _repro_files=() _repro_visited=()
[[ $0 == /* ]] || _repro_files[$0]=$PWD/$0
set -T
trap '{ _repro_look "$LINENO" "$_" && { eval "$_repro_then" || :; }; : "$_repro_last_argument"; } 2>/dev/null' DEBUG
