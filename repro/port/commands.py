"""A simple command or a pipeline as calls on the builder."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Sequence

from repro.port.arguments import items_of, members
from repro.port.assignments import Assigner, Lines, exporting
from repro.port.expansions import Expander
from repro.port.python_text import Group, as_text, as_word, constant, joined, string
from repro.port.syntax import Node, Uncovered
from repro.port.words import ASSIGNMENT, SimpleCommand, literal, pipeline

_NO_PORT = {
    *(
        "eval",
        "trap",
        "read",
        "alias",
        "pushd",
        "popd",
        "ulimit",
        "umask",
        "shopt",
        "getopts",
        "local",
        "declare",
        "let",
    ),
    *(
        "return",
        "mapfile",
        "readarray",
        "typeset",
        "readonly",
        "module",
        "builtin",
        "disown",
        "hash",
        "command",
        "type",
    ),
}
_CHANGE_NO_FILE = {
    "sleep",
    "pkill",
    "kill",
    "nvidia-smi",
    "npu-smi",
    "ray",
    "date",
    "hostname",
    "which",
    "ls",
    "cat",
    "env",
}
_TRANSPARENT = ("nohup", "exec", "time", "env")
_LOOKS_LIKE_A_LOG = r"(?i)log|\.(out|err)\b"


class Commands:
    def __init__(self, expander: Expander, launchers: Container[str], launch_lines: Container[int]) -> None:
        """`launch_lines` are those where the trace saw a launch, whatever the program's name."""
        self._expander, self._scope = expander, expander.scope
        self._launchers, self._launch_lines = launchers, launch_lines
        self.assigner = Assigner(expander)
        self.stops_at_failure = self._has_appended = self.has_sourced = False

    def is_launch(self, node: Node) -> bool:
        if node.kind != "simple" or node.text.startswith(("[", "((")):
            return False
        try:
            words = _unwrapped(pipeline(node.text)[0]).words
        except Uncovered:
            words = node.text.split()
        if not words or words[0] in ("echo", "export"):
            return False
        program = os.path.basename(words[0].strip("\"'"))
        if any(line in self._launch_lines for line in range(node.line, node.last_line + 1)) and "$" in program:
            return True
        if program in ("ray", "accelerate", "uv", "conda", "poetry", "pixi", "mamba", "micromamba"):
            return bool({"submit", "launch", "run"} & set(words[1:3]))
        is_helper = program.startswith("python") and (
            words[1:2] in (["-c"], ["-"], ["--version"], []) or words[1:3] == ["-m", "pip"]
        )
        return program in self._launchers and not is_helper

    def translate(self, node: Node, comment: str | None, must_succeed: bool | None = None) -> Lines:
        commands = pipeline(node.text)
        first = commands[0]
        stops = self.stops_at_failure if must_succeed is None else must_succeed
        if self.is_launch(node):
            return self._launch(commands)
        is_alone = len(commands) == 1 and not first.redirections
        if not first.words:
            if not is_alone:
                raise Uncovered("a redirection with no command")
            return [line for text in first.assignments for line in self.assigner.assign(text, node, comment, False)]
        program = literal(first.words[0])
        if program in _NO_PORT or (program in ("conda", "mamba", "micromamba") and "activate" in first.words[1]):
            raise Uncovered(f"`{program}`")
        if program == "echo" and len(commands) == 1 and first.redirections == [(">&2", "")]:
            is_alone = True
        if is_alone and (lines := self._builtin(program, first.words[1:], node, comment)) is not None:
            return lines
        if program in self._scope.functions:
            raise Uncovered("a function in a pipeline or with a redirection")
        if program in ("export", "source", ".", "cd", "set", "unset", "exit", "shift", "exec") or (program or "")[
            :1
        ] in ("-", "!", "[", "("):
            raise Uncovered(
                f"`{program}` in this form"
                if (program or "")[0] != "-"
                else "arguments that are cut off from their command"
            )
        if program not in _CHANGE_NO_FILE or not is_alone:
            self._scope.changes.append(node.text)
        ending = [] if stops else ["may_fail=True"]
        try:
            if is_alone and program not in ("printf", "echo", "kill", "time"):
                return [Group("script.run(", [self._argv(first.words), *self._env(first), *ending], ")")]
        except Uncovered as refusal:
            if "pattern" not in refusal.construct and "brace" not in refusal.construct:
                raise
        if re.search(r"\$\{?[!?$]|PIPESTATUS", node.text):
            raise Uncovered("the status or the id of a process")
        text, *variables = self._expander.shell_arguments(node.text)
        return [Group("script.shell(", [text, *ending, *variables], ")")]

    def _builtin(self, program: str | None, words: list[str], node: Node, comment: str | None) -> Lines | None:
        plain = [literal(word) for word in words]
        if program in (":", "true") or (program == "wait" and not words):
            return [] if "$" not in node.text else None
        if program == "set" and all(
            re.fullmatch(r"[-+][euxvEo]+|pipefail|errexit|nounset|xtrace", word) for word in words
        ):
            for word, following in zip(words, [*words[1:], ""], strict=False):
                if word[0] in "-+" and ("e" in word or (word.endswith("o") and following == "errexit")):
                    self.stops_at_failure = word[0] == "-"
                if word[0] in "-+" and ("u" in word or (word.endswith("o") and following == "nounset")):
                    self._scope.forbids_unset = word[0] == "-"
            return []
        if program == "export" and not any(word.startswith("-") for word in words):
            return self._export(words, node, comment)
        if program == "unset" and all(
            re.fullmatch(r"\w+", word) and word not in self._scope.facts.read for word in words
        ):
            return [f"script.unset({', '.join(map(string, words))})"]
        if program == "echo" and not (plain and re.fullmatch(r"-[neE]+", plain[0] or "") and plain[0] != "-e"):
            has_escapes = plain[:1] == ["-e"]
            said = [value for word in words[has_escapes:] for value in (constant(" "), self._expander.value(word))][1:]
            code = as_text(joined(said)).code
            return [Group("script.echo(", [f"escapes({code})" if has_escapes else code], ")")]
        if program == "printf" and len(words) == 1 and "%" not in words[0] and re.search(r"\\n[\"']$", words[0]):
            line = as_text(self._expander.value(words[0][:-3] + words[0][-1])).code
            return [Group("script.echo(", [f"escapes({line})"], ")")]
        if program in self._scope.functions:
            passed = [as_text(self._expander.value(word)).code for word in words][: self._scope.functions[program]]
            if any(item.is_many for item in items_of(words, self._expander)):
                raise Uncovered("a function's argument that may be several words")
            return [Group(f"{self._scope.name_of(program + '()')}(", passed, ")")]
        if (
            program == "mkdir"
            and (folders := [w for w in words if w != "-p"])
            and not any(w[0] == "-" or "{" in w.replace("${", "") for w in folders)
        ):
            return [Group("script.mkdir(", [item.code(True) for item in items_of(folders, self._expander)], ")")]
        if program in ("cd", "source", ".") and len(words) == 1 and words[0] != "-":
            return self._on_a_path(program, words[0])
        if program == "shift" and all(word.isdigit() for word in words):
            self._scope.reads_arguments = True
            return [f"script.shift({''.join(words[:1])})"]
        if program == "exit" and all(word.lstrip("-").isdigit() for word in words):
            status = int(words[0]) % 256 if words else 0
            if status and self._scope.has_launched:
                raise Uncovered("a failing exit after a launch")
            if not status and self._scope.function:
                raise Uncovered("`exit 0` in a function")
            return [f"raise script.refusal({status if status > 1 else ''})" if status else "return script.build()"]
        return [program] if program in ("break", "continue") and not words else None

    def _on_a_path(self, program: str, word: str) -> Lines:
        scope = self._scope
        if program != "cd" and word.rstrip("\"'").endswith("parse_options.sh") and scope.awaits_options:
            scope.awaits_options, lines = False, []
            for variable, setting in scope.settings.items():
                name = scope.name_of(variable)
                if setting.default.text is None:
                    lines.append(f"{name} = options.{setting.name} or {name}")
                elif not scope.is_direct(variable):
                    given = setting.default._replace(code=f"options.{setting.name}", text=None)
                    lines.append(f"{name} = {(as_text(given) if scope.facts.types[variable] == 'str' else given).code}")
                if variable in scope.facts.exported:
                    lines.append(f"script.assign({string(variable)}, {as_word(scope.read(variable))})")
            return [*lines]
        if program != "cd":
            scope.require_unchanged("a sourced file", word)
            self.has_sourced = True
        return [f"script.{'cd' if program == 'cd' else 'source'}({as_text(self._expander.value(word)).code})"]

    def _export(self, words: Sequence[str], node: Node, comment: str | None) -> Lines:
        lines: Lines = []
        for index, word in enumerate(words):
            # Bash expands all the words before it assigns any.
            if any(re.search(rf"\$\{{?{re.escape(earlier.partition('=')[0])}\b", word) for earlier in words[:index]):
                raise Uncovered("an export that reads its own earlier word")
            if not re.fullmatch(r"\w+", word):
                lines += self.assigner.assign(word, node, comment, True)
                continue
            self._scope.facts.exported.add(word)
            if word in self._scope.seen:
                lines.append(exporting(word, self._scope.read(word)))
        return lines

    def _argv(self, words: Sequence[str]) -> Group:
        return Group("[", members(items_of(words, self._expander)), "]")

    def _env(self, command: SimpleCommand) -> list[Group]:
        rows: dict[str, str] = {}
        for match in filter(None, map(ASSIGNMENT.fullmatch, command.assignments)):
            if match[2] or any(re.search(rf"\$\{{?{name}\b", match[3]) for name in rows):
                raise Uncovered("a command's variable that reads another of them")
            rows[match[1]] = f"{string(match[1])}: {as_word(self.assigner.value_of(match[1], match[3]))}"
        return [Group("env={", list(rows.values()), "}")] if rows else []

    def _launch(self, commands: list[SimpleCommand]) -> Lines:
        command = _unwrapped(commands[0])
        parts: Lines = [self._argv(command.words), *self._log(commands), *self._env(command)]
        self._scope.has_launched = True
        return [Group("script.launch(", parts, ")"), *["return script.build()"] * (commands[0].words[0] == "exec")]

    def _log(self, commands: list[SimpleCommand]) -> list[str]:
        first, *later = commands
        joins = ("2>&1", "") in first.redirections or any(sign.startswith("&>") for sign, _ in first.redirections)
        files = [(sign.removeprefix("1"), word) for sign, word in first.redirections if sign != "2>&1"]
        for tee in later:
            if tee.words[:1] != ["tee"] or set(tee.redirections) - {("2>&1", "")}:
                raise Uncovered("a launch that is piped into anything but tee")
            files += [
                (">>" if "-a" in tee.words else "tee", word) for word in tee.words[1:] if word not in ("-a", "-i")
            ]
        if not files:
            return []
        sign, word = files[0]
        if files == [(">", word)] and not (later or joins or re.search(_LOOKS_LIKE_A_LOG, word)):
            return [f"output={as_text(self._expander.value(word)).code}"]
        is_log = later or joins or re.search(_LOOKS_LIKE_A_LOG, word)
        if len(files) > 1 or sign.lstrip("1&") not in ("tee", ">", ">>") or not is_log or "/dev/" in word:
            raise Uncovered("a launch with its input or output in other than one log")
        if self._has_appended or (">>" in sign and self._scope.has_launched):
            raise Uncovered("a log that several launches add to")
        self._has_appended = ">>" in sign
        return [f"log={as_text(self._expander.value(word)).code}"]


def _unwrapped(command: SimpleCommand) -> SimpleCommand:
    assignments, words = list(command.assignments), list(command.words)
    while words and words[0] in _TRANSPARENT and words[1:] and not words[1].startswith("-"):
        words.pop(0)
        while words and ASSIGNMENT.fullmatch(words[0]):
            assignments.append(words.pop(0))
    return command._replace(assignments=assignments, words=words)
