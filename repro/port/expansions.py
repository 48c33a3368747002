"""A word's expansions as a Python expression."""

from __future__ import annotations

import re
from collections.abc import Sequence

from repro.port.arithmetic import computed
from repro.port.helpers import has_yaml_helpers
from repro.port.python_text import Value, as_text, constant, joined, operand, string
from repro.port.scope import Scope
from repro.port.shell_query import shell_query
from repro.port.syntax import Uncovered
from repro.port.words import Piece, here_document, literal, pieces, tokens

_PARAMETER = (
    r"(?s)(#?)([A-Za-z_]\w*|[0-9]+|[@*#$!])(?:\[((?:[^\[\]]|\[[^\[\]]*\])*)\])?(?:(:?[-+?]|##?|%%?|//?|,,|\^\^|:)(.*))?"
)
_BASH_OWN = (
    r"BASH\w*|E?UID|PPID|SECONDS|LINENO|OSTYPE|PIPESTATUS|FUNCNAME|OPT(ARG"
    r"|IND)|EPOCH(SECONDS|REALTIME)|REPLY|OLDPWD|IFS|_"
)
_FROM_THE_BUILDER = {
    "PWD": Value("script.cwd", "str", True),
    "RANDOM": Value("script.random()", "int", True),
    "$": Value("script.pid()", "int", True),
    "HOSTNAME": Value('script.evaluate("hostname")', "str", True),
}
# The usual ways to the script's own folder.
_OWN_FOLDER = (
    r"cd +(?:-- +)?\"?\$\( *dirname +(?:-- +)?\"?(?:\$0|\$\{0\}|\$\{BASH_SOURCE(?:\[0\])?\})\"? *\)\"?((?:/\.\.)*)/?\"?"
    r" *(?:&?> */dev/null *(?:2>&1)?)? *(?:&&|;) *pwd"
)


class Expander:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def value(self, word: str, quoted: bool = False, assigned: bool = False) -> Value:
        """With no splitting, as in an assignment."""
        return joined([self.piece(piece) for piece in with_home(pieces(word, quoted), assigned)])

    def sentence(self, words: Sequence[str], exactly: bool = False) -> Value:
        """The words with a space between them, as `echo` and `eval` join them."""
        said = []
        for word in words:
            found = pieces(word)
            is_loose = len(found) == 1 and found[0].kind != "text" and not found[0].quoted
            value = self.piece(found[0], as_words=True) if is_loose else self.value(word)
            if exactly and is_loose and value.type == "str" and not value.is_plain:
                value = Value(f"split({value.code})", "list")
            said += [constant(" "), value]
        return joined(said[1:])

    def piece(self, piece: Piece, as_words: bool = False) -> Value:
        if piece.kind == "text":
            return constant(piece.text)
        if piece.kind == "arithmetic":
            return self.arithmetic(piece.text)
        return self._command(piece.text.strip()) if piece.kind == "command" else self._parameter(piece, as_words)

    def _named(self, name: str, index: str | None, as_words: bool, has_fallback: bool = False) -> Value:
        may_be_unset = has_fallback or not self.scope.forbids_unset
        if name in ("0", "BASH_SOURCE"):
            return Value("script.target", "str", True)
        if name[0] in "@*#" or name.isdigit():
            if (function := self.scope.function) and function.takes_any:
                return {"#": Value("len(arguments)", "int", True)}.get(name) or (
                    Value(f'"".join(arguments[{int(name) - 1}:{name}])')
                    if name.isdigit()
                    else Value("list(arguments)", "list")
                )
            if function:
                function.parameters = max(function.parameters, int(name))
                return Value(f"argument_{int(name)}")
            self.scope.reads_arguments = True
            if name.isdigit():
                return Value(f"script.argument({int(name)}{'' if may_be_unset else ', required=True'})")
            return Value("len(script.arguments)", "int", True) if name == "#" else Value("script.arguments", "list")
        if name == "!":
            return self.scope.job_id()
        if name == "OPTIND" and self.scope.has_getopts:
            return Value("script.next_argument", "int", True)
        if own := _FROM_THE_BUILDER.get(name):
            return own
        if re.fullmatch(_BASH_OWN, name) and not (name == "OPTARG" and self.scope.has_getopts):
            raise Uncovered(f"${name}")
        if index is not None and not (self.scope.knows(name) or name in self.scope.stale):
            array = f'script.array("{name}")'
            return (
                Value(array, "list")
                if index in "@*"
                else Value(f'"".join({array}[{self.arithmetic(index).code}:][:1])')
            )
        value = self.scope.read(name, as_words and index is None, may_be_unset or index in ("@", "*"))
        if index in ("@", "*"):
            return (
                value
                if value.type == "list"
                else Value(f"[{as_text(value).code}]", "list")
                if name in self.scope.sure
                else Value(f"split({value.code})", "list")
            )
        if self.scope.facts.types.get(name) == "array":
            at = self.arithmetic(index or "0")
            return Value(f'"".join({value.code}[{at.code}:][:1])')
        if index is not None:
            raise Uncovered(f"an index into {name}, which is not an array")
        return value

    def _parameter(self, piece: Piece, as_words: bool) -> Value:
        if not (match := re.fullmatch(_PARAMETER, piece.text)) or re.match(r"![^:]", piece.text):
            raise Uncovered(f"${{{piece.text[:30]}}}" if len(piece.text) > 1 else f"${piece.text}")
        length, name, index, operator, word = match.groups()
        if operator in ("-", "+") and not length and index is None:
            return self._if_set(name, operator, self.value(word, piece.quoted, assigned=True))
        value = self._named(name, index, as_words and not length and not operator, operator in (":-", ":+", ":?"))
        if length:
            return Value(f"len({value.code if value.type == 'list' else as_text(value).code})", "int", True)
        if not operator:
            return value
        if value.type == "list" and operator == ":" and name in "@*" and word.strip().isdigit() and int(word):
            return Value(f"{value.code}[{int(word) - 1}:]", "list")
        if value.type == "list" or operator in ("-", "+", "?"):
            raise Uncovered(f"${{{name}{operator}...}}")
        text = as_text(value)
        code = operand(text.code)
        if operator in (":-", ":+"):
            other = as_text(self.value(word, piece.quoted, assigned=True))
            if operator == ":+":
                return Value(f'{operand(other.code)} if {code} else ""')
            # A value that is given is taken for one word, as an option's is.
            return (
                text
                if other.text == ""
                else Value(
                    f"{code} or {operand(other.code) if ' if ' in other.code else other.code}", "str", other.is_plain
                )
            )
        if operator == ":?":
            complaint = joined([constant(f"{name}: "), self.value(word or "must be set", True)])
            return Value(f"script.require({text.code}, {complaint.code})", "str", True)
        return self._edited(name, code, operator, word)

    def _if_set(self, name: str, operator: str, other: Value) -> Value:
        scope, own = self.scope, self._named(name, None, False, has_fallback=True)
        then, otherwise = (own, other) if operator == "-" else (other, constant(""))
        if name in scope.sure and name not in scope.facts.unset:
            return then
        if scope.knows(name) or not (own.code.startswith("script.env(") or own.code.startswith("script.argument(")):
            raise Uncovered(f"${{{name}{operator}...}} of a variable that is sometimes set")
        test = f"len(script.arguments) >= {name}" if name.isdigit() else f'script.is_set("{name}")'
        return Value(f"{operand(as_text(then).code)} if {test} else {operand(as_text(otherwise).code)}")

    def _edited(self, name: str, code: str, operator: str, word: str) -> Value:
        if operator in (",,", "^^") and not word:
            return Value(f"{code}.{'lower' if operator == ',,' else 'upper'}()")
        if operator == ":" and (bounds := re.fullmatch(r"([0-9]+)(?::([0-9]+))?", word)):
            return Value(f"{code}[{int(bounds[1]) or ''}:{int(bounds[1]) + int(bounds[2]) if bounds[2] else ''}]")
        if operator[0] in "#%":
            return Value(f"trim({code}, {string(operator)}, {self.pattern(word).code})")
        if operator[0] == "/" and (
            parts := re.fullmatch(r"(?s)((?:\\.|[^/\\*?\[#%])(?:\\.|[^/\\*?\[])*)(?:/([^&]*))?", word)
        ):
            old, new = (as_text(self.value(part or "")).code for part in parts.groups())
            return Value(f"{code}.replace({old}, {new}{', 1' if operator == '/' else ''})")
        raise Uncovered(f"${{{name}{operator}...}}")

    def pattern(self, word: str) -> Value:
        found = pieces(word)
        if any(not piece.quoted and re.search(r"\[[\^\[]|[(|]", piece.text) for piece in found if piece.kind == "text"):
            raise Uncovered("an extended pattern")
        escaped = (
            p._replace(text=re.sub(r"([*?\[])", r"[\1]", p.text)) if p.kind == "text" and p.quoted else p for p in found
        )
        return as_text(joined([self.piece(piece) for piece in escaped]))

    def _command(self, text: str) -> Value:
        if re.fullmatch(r"< *[^\s<(]\S*", text):
            text = f"cat {text}"
        if folder := re.fullmatch(_OWN_FOLDER, text):
            return Value(
                f"script.absolute(dirname(script.target){f' + {string(folder[1])}' if folder[1] else ''})", "str", True
            )
        if re.match(r"cat +<<-? *\S+ *\n", text) and (document := here_document(text, "\n")):
            return self.value(document)
        words = [word.text for word in tokens(text)]
        if "\n" not in text and not any(word.is_operator for word in tokens(text)) and words:
            program, *arguments = words
            layout = literal(arguments[0]) if len(arguments) == 1 else None
            if program == "date" and layout and re.fullmatch(r"\+([^%]|%[YymdHMSFTsbj])*", layout):
                if self.scope.is_in_report:
                    self.scope.look_at_results()
                return Value(f"script.date({string(layout[1:])})", "str", " " not in layout)
            if program == "parse_yaml2" and len(arguments) == 2 and self._has_our_yaml_helper():
                self.scope.look_at_results()
                file, key = (as_text(self.value(word)).code for word in arguments)
                return Value(f"script.parse_yaml2({file}, {key})")
            if words == ["pwd"]:
                return Value("script.cwd", "str", True)
            if program in ("dirname", "basename") and len(arguments) == 1:
                return Value(f"{program}({as_text(self.value(arguments[0])).code})", "str", True)
            if program == "expr" and re.fullmatch(r"([\w${}]+ ([-+/%]|\\\*) )+[\w${}]+", " ".join(arguments)):
                return self.arithmetic(" ".join(arguments).replace("\\*", "*"))
            if program == "echo" and len(arguments) == 1 and arguments[0].startswith(("$", '"$')):
                inner = as_text(self.value(arguments[0]))
                return inner if inner.is_plain or arguments[0][0] == '"' else Value(f'" ".join(split({inner.code}))')
        return Value(shell_query(text, self.scope))

    def _has_our_yaml_helper(self) -> bool:
        return has_yaml_helpers(self.scope.source) and "parse_yaml2" not in self.scope.functions

    def arithmetic(self, text: str, is_condition: bool = False) -> Value:
        operands: list[Value] = []
        # Only what is divided or raised must not be negative, for Python's operators to serve.
        self.scope.facts.divided.update(re.findall(r"[A-Za-z_]\w*", text) if re.search(r"[/%]|\*\*", text) else ())
        plain = ""
        for piece in pieces(text.replace("\n", " "), quoted=True):
            if piece.kind == "text":
                parts = re.split(r"([A-Za-z_]\w*)", piece.text)
                for index in range(1, len(parts), 2):
                    operands.append(self._named(parts[index], None, False))
                    parts[index] = f" v{len(operands) - 1} "
                plain += "".join(parts)
            else:
                operands.append(self.piece(piece))
                plain += f" v{len(operands) - 1} "
        return computed(plain, operands, is_condition)


def with_home(found: list[Piece], assigned: bool, may_assign: bool = True) -> list[Piece]:
    """Bash expands `~` at a word's start, and in what looks like an assignment after `=` and `:` too."""
    result = []
    is_assignment = assigned or (
        may_assign
        and found
        and not found[0].quoted
        and found[0].kind == "text"
        and re.match(r"[A-Za-z_]\w*=", found[0].text)
    )
    for index, piece in enumerate(found):
        if piece.kind != "text" or piece.quoted or "~" not in piece.text:
            result.append(piece)
            continue
        starts = ["^"] * (index == 0) + ["(?<=:)"] * bool(is_assignment)
        if index == 0 and is_assignment and not assigned:
            starts.append(f"(?<=^{piece.text.partition('=')[0]}=)")
        ends = "/|:|$" if index == len(found) - 1 else "/|:"
        first, *rest = re.split(f"(?:{'|'.join(starts) or '(?!)'})~(?={ends})", piece.text)
        result += [
            piece._replace(text=first),
            *(one for text in rest for one in (Piece("parameter", "HOME", True), piece._replace(text=text))),
        ]
    return result
