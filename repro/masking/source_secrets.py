"""Credentials in source and config files that do not stand right after their names, and those of private files."""

from __future__ import annotations

import re
from collections.abc import Iterator

from repro.masking import value_shapes as shapes
from repro.masking.secret_names import read_name
from repro.masking.secret_rules import is_secret_variable
from repro.masking.secret_search import is_reference, is_written_secret, lines_with_a_hint
from repro.masking.token_shapes import Span

# How far after the line of its name a value is looked for.
_REACH = 2000
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
_QUOTED_NAME = r"""["'](?P<name>[\w.-]{1,80})["']"""
_STRING = r"""(?:"{3}[^"]{1,1000}"{3}|'{3}[^']{1,1000}'{3}|"[^"\n]{1,1000}"|'[^'\n]{1,1000}')"""
# Adjacent strings are one value, which ends its statement or its argument.
_STRINGS = rf"(?P<value>(?:[rb]?{_STRING}[\s\\]*){{1,20}})(?=[,;)}}#]|(?<=\n)|$)"
_TYPE = r"(?: *: *[\w\[\]., |]{1,40})?"
_OF_THE_ENVIRONMENT = r"(?:(?i:getenv|putenv|setenv|\benv)|environ\.(?:get|setdefault|pop))"
_IN_CODE = (
    rf"{_OF_THE_ENVIRONMENT}\(\s*{_QUOTED_NAME}\s*(?:,\s*(?:default *= *)?|(?:, *None)?\)\s*or\s+){_STRINGS}",
    rf"""{_NAME}(?:["']\]?)?{_TYPE} *[:=][\s\\]*(?:\(\s*|SecretStr\(\s*|[Ff]ield\(\s*(?:default *= *)?)?{_STRINGS}""",
    rf"{_NAME}{_TYPE} *= *(?:os\.)?{_OF_THE_ENVIRONMENT}\(\s*{_STRING}\s*(?:,\s*|\)\s*or\s+){_STRINGS}",
    rf"(?:add_argument|[Oo]ption)\(\s*{_QUOTED_NAME},[^()]{{0,400}}?default *= *{_STRINGS}",
    rf"DEFINE_string\(\s*{_QUOTED_NAME},\s*{_STRINGS}",
    rf"#define +{_NAME} +{_STRINGS}",
)
# As often as not, the second argument of these is another name.
_IN_A_CALL = (
    rf"\.(?:get|setdefault|set|pop|config|option)\(\s*{_QUOTED_NAME}\s*,\s*{_STRINGS}",
    rf"{_NAME} *= *[\w.]{{1,80}} or {_STRINGS}",
)
_BARE = r"""(?P<value>"[^"\n]{1,1000}"|'[^'\n]{1,1000}'|[^\s"'#,}]{1,1000})"""
_ANYWHERE = (
    # The variables of Kubernetes, and of many a CI service.
    rf"""\b(?i:name|key)["']?: *["']?{_NAME}["']?,?\s+["']?(?i:value)["']?: *{_BARE}""",
    rf"""\b(?i:name|key)["']?: *["']?{_NAME}["']?,["']?(?i:value)["']?: *{_BARE}""",
)
_IN_A_CONFIG = (
    rf"{_NAME}: *(?:[|>][-+]?)? *\r?\n +(?P<value>[^\s:#-][^\s:]{{0,1000}}) *\r?$",
    rf"^[ -]*{_NAME}: +(?P<value>[^\s\"'#{{\[|>&*!][^\n#:]{{0,200}}?) *(?:#.*)?\r?$",
    rf"\$\{{(?:oc\.)?env:{_NAME}, *{_BARE}\}}",
    rf"^(?:ENV|setenv|set -gx|set -x) +{_NAME} +{_BARE}",
    rf"<{_NAME}>(?P<value>[^<\n]{{1,1000}})</",
)
_USER = rf"(?:{_STRING}|[\w.]{{1,80}})"
_LOGINS = (
    rf"(?:\blogin|\bauthenticate|(?:Basic|Digest|Proxy)Auth|basic_auth)\(\s*{_USER},\s*{_STRINGS}",
    rf"auth *= *[(\[]\s*{_USER},\s*{_STRINGS}\s*,?\s*[)\]]",
)
_CONNECTION = r"(?i)\b(?:host|server|dbname|database|user|user id|uid|AccountName|data source)=[^\s=,]"
_IN_A_CONNECTION = r"""(?i)(?<=[\s;"'])(?:password|pwd|AccountKey)=(?P<value>[^\s;"'%{$<][^\s;"']{0,1000})"""


def credential_spans(text: str, is_code: bool) -> Iterator[Span]:
    for offset, line in lines_with_a_hint(text):
        # The line before may open the call that this one names a secret in.
        start, end = text.rfind("\n", 0, max(0, offset - 1)) + 1, offset + len(line)
        if any(read_name(name).hint in ("weak", "strong") for name in re.findall(r"[\w.-]{1,80}", line)):
            yield from _around(text, max(start, offset - _REACH), end, is_code)
        for string in re.finditer(_STRING, line) if "=" in line else ():
            if re.search(_CONNECTION, string[0]):
                for match in re.compile(_IN_A_CONNECTION).finditer(line, *string.span()):
                    yield offset + match.start("value"), offset + match.end("value")


def _around(text: str, start: int, end: int, is_code: bool) -> Iterator[Span]:
    """Yield the values of the forms that begin between `start` and `end`."""

    def values(patterns: tuple[str, ...]) -> Iterator[tuple[re.Match[str], list[Span], str]]:
        for pattern in patterns:
            compiled, position = re.compile(pattern, re.MULTILINE), start
            while (match := compiled.search(text, position, end + _REACH)) and match.start() < end:
                spans = list(_inside_quotes(text, *match.span("value")))
                yield match, spans, "".join(text[first:last] for first, last in spans)
                position = match.start("value")

    for match, spans, value in values((*_ANYWHERE, *(_IN_CODE if is_code else _IN_A_CONFIG))):
        if _is_credential(match["name"], value):
            yield from spans
    for match, spans, value in values(_IN_A_CALL) if is_code else ():
        if _is_credential(match["name"], value) and not re.fullmatch(r"[a-z_]+|[A-Z_]+", value):
            yield from spans
    for _, spans, value in values(_LOGINS):
        if not is_reference(value) and not shapes.is_mask(value):
            yield from spans


def _is_credential(name: str, value: str) -> bool:
    """A sentence under such a name is a message or a help text, unless the name is that of a password."""
    is_a_sentence = " " in value and not (read_name(name).last.startswith("pass") and value.count(" ") < 6)
    return bool(value) and not is_a_sentence and is_written_secret(name, value)


def _inside_quotes(text: str, start: int, end: int) -> Iterator[Span]:
    if not re.compile(r"""[rb]?["']""").match(text, start):
        yield start, end
        return
    for string in re.compile(_STRING).finditer(text, start, end):
        inside = string[0].strip(string[0][0]).strip()
        first = string.start() + string[0].find(inside)
        yield first, first + len(inside)


def private_values(text: str, path: str) -> Iterator[str]:
    """In a private file, any hint in a name is enough, and a line that stands alone is the secret."""
    lines = [line.strip() for line in text.lstrip("\ufeff").splitlines() if line.strip() and line.strip()[0] != "#"]
    entry = r"""(?:export +)?["']?([A-Za-z_][\w.-]*)["']? *(?:=|: ) *("[^"]*"|'[^']*'|[^=\s].*?),?(?: +#.*)?"""
    for line in lines:
        if match := re.fullmatch(entry, line):
            name, value = match[1], match[2][1:-1] if match[2][0] in "\"'" else match[2]
            is_setting = shapes.is_switch(value) or shapes.is_short_number(value) or shapes.is_path(value)
            has_a_hint = read_name(name).hint in ("weak", "strong") and not is_setting and "://" not in value
            if (has_a_hint or is_secret_variable(name, value)) and not re.match(r"\$[{(]|[{\[]$", value):
                yield value
        elif path.endswith("pgpass"):
            yield line.split(":", 4)[-1]
        elif match := re.search(r"\bpassword +(\S+)", line):
            yield match[1]
        elif len(lines) == 1 and not re.search(r"\0|^[{\[]|^\w{1,30}=$|^(source|use|layout|dotenv)\b", line):
            yield line
