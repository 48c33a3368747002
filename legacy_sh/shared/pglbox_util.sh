# shellcheck shell=bash
# A drop-in for the helpers that PaddleRec's PGLBox scripts source.

# parse_yaml2 FILE KEY
# For each line that starts with KEY, prints the first word after the colon, without double quotes.
# This is no YAML parser: it keeps the original's quirks, since scripts depend on them.
parse_yaml2() {
  local LC_ALL=C pattern=${2-} line special word=$'^:[^ \t]*[ \t]+([^ \t]*)'
  if [[ -d ${1-} || ! -r ${1-} ]]; then
    printf "parse_yaml2: cannot read '%s'\n" "${1-}" >&2
    return 0
  fi
  # KEY is a basic regular expression, in which these characters are plain.
  for special in '+' '?' '(' ')' '{' '}' '|'; do
    pattern=${pattern//"$special"/[$special]}
  done
  while IFS= read -r line || [[ -n $line ]]; do
    line=${line%%#*}
    [[ $line =~ ^$pattern ]] || continue
    if [[ $line == *:* && :${line#*:} =~ $word ]]; then
      printf '%s\n' "${BASH_REMATCH[1]//\"/}"
    else
      printf '\n'
    fi
  done <"$1"
  return 0
}

# modify_yaml FILE KEY VALUE
# Rewrites each line that starts with "KEY: ".
modify_yaml() {
  local line result=
  while IFS= read -r line || [[ -n $line ]]; do
    [[ $line != "$2: "* ]] || line="$2: $3"
    result+=$line$'\n'
  done <"$1" || return
  printf %s "$result" >"$1"
}

_pglbox_log() { printf '%s: %s:  %b\n' "$(date)" "$1" "$2"; }
info_log() { _pglbox_log INFO "${1-}"; }
warn_log() { _pglbox_log WARN "${1-}"; }

# PaddleRec's download script calls this, but its own helpers do not define it.
fatal_log_and_exit() {
  _pglbox_log FATAL "${1-}"
  exit 1
}
