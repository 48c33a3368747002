# shellcheck shell=bash
# A drop-in for the option parser of Kaldi, icefall and WeNet. Declare variables, then source this file:
#
#   num_nodes=4
#   . shared/parse_options.sh      # --num-nodes 2, --num_nodes 2 or --num-nodes=2
#
# Values are stored as typed and never evaluated. What follows the options stays in "$@".
# Our own names start with _po_, and are gone afterwards.

_po_fail() {
  printf '%s: %s\n' "$0" "$1" >&2
  exit 1
}

# Sets _po_source to the name to source, and _po_text to the file without a BOM or CRLF line ends.
_po_prepare_config() {
  if [[ -d $1 || ! -r $1 ]]; then
    printf "%s: missing config '%s'\n" "$0" "$1"
    exit 1
  fi
  # Without a slash, `.` would search PATH first.
  [[ $1 == */* ]] && _po_source=$1 || _po_source=./$1
  _po_text=
  [[ -f $1 ]] || return 0
  IFS= read -r -d '' _po_text <"$1" || true
  if [[ $_po_text == *$'\r\n'* || $_po_text == $'\xef\xbb\xbf'* ]]; then
    _po_text=${_po_text#$'\xef\xbb\xbf'}
    _po_text=${_po_text//$'\r\n'/$'\n'}
    _po_source=/dev/fd/9
  fi
}

# _po_assign FLAG [VALUE]
_po_assign() {
  local _po_name=${1#--} _po_attributes
  _po_name=${_po_name//-/_}
  case $_po_name in
    # Bash would evaluate what is stored in PS4 or BASH_ENV.
    '' | [0-9]* | *[![:alnum:]_]* | *[![:ascii:]]* | _ | PS4 | BASH* | _po_*) _po_fail "invalid option $1" ;;
  esac
  [[ -n ${!_po_name+set} || $1 == --config ]] || _po_fail "invalid option $1"
  case ${!_po_name-}/${2-} in
    true/true | true/false | false/true | false/false) ;;
    *) [[ ${!_po_name-} != true && ${!_po_name-} != false ]] || _po_fail "expected \"true\" or \"false\": $1 ${2-}" ;;
  esac
  (($# == 2)) || _po_fail "option $1 needs a value"

  _po_attributes=$(declare -p "$_po_name" 2>/dev/null) || true
  _po_attributes=${_po_attributes#declare }
  _po_attributes=${_po_attributes%% *}
  [[ $_po_attributes != *r* ]] || _po_fail "option $1 names a read-only variable"
  # Assigning to a `declare -i` variable evaluates the text.
  [[ $_po_attributes != *i* || $2 =~ ^[-+]?[0-9]+$ ]] || _po_fail "expected an integer: $1 $2"
  printf -v "$_po_name" %s "$2"
}

# Config files come first, so that the command line wins. They are sourced outside
# any function, or a `declare` in them would make a local variable.
_po_previous=
for _po_word in "$@"; do
  _po_configs=()
  [[ $_po_previous != --config ]] || _po_configs+=("$_po_word")
  [[ $_po_word != --config=* ]] || _po_configs+=("${_po_word#*=}")
  for config in ${_po_configs[@]+"${_po_configs[@]}"}; do
    _po_prepare_config "$config"
    # shellcheck source=/dev/null
    . "$_po_source" 9<<<"$_po_text"
  done
  [[ $_po_word != -- ]] || break
  _po_previous=$_po_word
done

while (($#)); do
  case $1 in
    --)
      shift
      break
      ;;
    -h | --help)
      # shellcheck disable=SC2059 # Scripts write help_message as a printf format.
      printf -- "${help_message:-No help found.}\n" >&2
      exit 0
      ;;
    --*=*)
      _po_assign "${1%%=*}" "${1#*=}"
      shift
      ;;
    --*)
      _po_assign "$1" ${2+"$2"}
      shift 2
      ;;
    *) break ;;
  esac
done

# In Kaldi's scripts, an empty `cmd` would make the next word the command.
[[ -n ${cmd-unset} ]] || _po_fail "empty argument to --cmd option"

unset -v _po_previous _po_word _po_configs _po_source _po_text
unset -f _po_fail _po_prepare_config _po_assign
