"""A simple command or a pipeline as calls on the builder."""

from __future__ import annotations

import re

from repro.port.arguments import argv_of, items_of, needs_the_shell
from repro.port.arithmetic import as_number
from repro.port.assignments import Assigner, Lines
from repro.port.declarations import DECLARING, Declarations, as_assignment
from repro.port.expansions import Expander
from repro.port.functions import Functions
from repro.port.helpers import is_only_for_yaml, sources_a_file
from repro.port.launches import Launches
from repro.port.python_text import Group, as_text, as_word, string
from repro.port.shell_calls import OUTLASTING, assigned_in
from repro.port.shell_steps import ShellSteps
from repro.port.syntax import Node, Uncovered
from repro.port.words import SimpleCommand, literal, pipeline, programs_in

_NO_PROGRAMS = ("printf", "echo", "kill", "time", "command", "type")
_TO_STDERR = ([(">&2", "")], [("1>&2", "")])
_CONDA_HOOK = r"eval \"?\$\(\s*\S*conda['\"]? +['\"]?shell.bash['\"]? +['\"]?hook['\"]?( 2> ?/dev/null)?\s*\)\"?"


def _names_one_file(words: list[str]) -> bool:
    """parse_options.sh reads the script's arguments, whether or not they follow it."""
    return len(words) == 1 or (words[1:] in (['"$@"'], ["$@"]) and "parse_options.sh" in words[0])


class Commands:
    def __init__(self, expander: Expander, launches: Launches, steps: ShellSteps, functions: Functions) -> None:
        self._expander, self._scope = expander, expander.scope
        self._launches, self._steps, self._functions = launches, steps, functions
        self._assigner, self._declarations = Assigner(expander), Declarations(expander)

    def translate(self, node: Node, comment: str | None, must_succeed: bool | None = None) -> Lines:
        stops = self._scope.stops_at_failure if must_succeed is None else must_succeed
        if node.text.startswith("((") and (assignment := as_assignment(node.text[2:-2])):
            return self._assigner.assign(assignment, node, None, False)
        if re.fullmatch(_CONDA_HOOK, node.text):
            self._scope.look_at_results()
            return ["script.conda()"]
        commands = pipeline(node.text)
        if self._launches.is_launch(node):
            return self._launches.translate(commands)
        first = commands[0]
        if not first.words and len(commands) == 1 and not first.redirections:
            return self._assigner.assign_all(first.assignments, node, comment, stops)
        program = literal(first.words[0]) if first.words else ""
        is_quiet = program in ("cd", "pushd", "popd", "source", ".", "ulimit", "wait") and all(
            target in ("", "/dev/null") for _, target in first.redirections
        )
        is_alone = len(commands) == 1 and (
            not first.redirections or is_quiet or (program == "echo" and first.redirections in _TO_STDERR)
        )
        if program == "read" and len(commands) == 1:
            return self._declarations.read(first, node)
        if is_alone and program in ("source", ".") and _names_one_file(first.words[1:]):
            return self._source(first.words[1], first, stops)
        if is_alone and program == "wait" and first.words[1:]:
            is_last = must_succeed is None and node.start == self._scope.last_statement
            return self._wait_for(first.words[1:], stops or is_last)
        if is_alone and (lines := self._builtin(program, first, node, comment)) is not None:
            return lines
        if program == "eval":
            raise Uncovered("`eval` of anything but a launch")
        if (program or "").startswith("-"):
            raise Uncovered("arguments that are cut off from their command")
        is_manager = program in ("conda", "mamba", "micromamba") and "activate" not in node.text
        if (program in OUTLASTING and not is_manager) or re.match(r"[!\[(]", first.words[0] if first.words else ""):
            raise Uncovered(f"`{program}`" + " in this form" * (program not in ("trap", "umask", "shopt")))
        calls = bool(set(programs_in(node.text)) & self._scope.functions.keys())
        if is_alone and not calls and program not in _NO_PROGRAMS and not any(map(needs_the_shell, first.words)):
            parts = [argv_of(first.words, self._expander), *self._assigner.env_of(first)]
            return [Group("script.run(", [*parts, *["may_fail=True"] * (not stops)], ")")]
        if assigned_in(node.text) or (calls and not self._steps.stands_alone(node)):
            raise Uncovered(f"`{program}` in this form")
        return [self._steps.command(node, stops)]

    def _builtin(self, program: str | None, command: SimpleCommand, node: Node, comment: str | None) -> Lines | None:
        words = command.words[1:]
        if command.assignments:
            return None
        if program in self._scope.functions:
            return [self._functions.call(program, words)]
        if program in DECLARING:
            return self._declarations.declare(program, words, node, comment)
        if program == "unset" and words:
            return self._declarations.unset(words)
        if program == "let" and len(words) == 1 and (assignment := as_assignment(words[0].strip("\"'"))):
            return self._assigner.assign(assignment, node, None, False)
        if program == ":" and len(words) == 1 and "$" in words[0]:
            return self._declarations.default(words[0], node, comment)
        if program in (":", "true"):
            return [] if "$" not in node.text else None
        if program == "printf" and words[:1] == ["-v"] and len(words) > 2 and "\\n" not in words[2]:
            return self._assigner.assign(f'{words[1]}="$(printf {" ".join(words[2:])})"', node, None, False)
        if program in ("echo", "printf"):
            return self._print(program, words)
        if (program, *words[:1]) == ("set", "--") or (program, *words[:2]) == ("eval", "set", "--"):
            return self._set_arguments(words[words.index("--") + 1 :], is_evaluated=program == "eval")
        if program == "shift" and len(words) == 1 and "OPTIND" in words[0] and not self._scope.function:
            count = as_number(self._expander.value(words[0])).code
            return [f"script.shift({count}{', required=True' * self._scope.stops_at_failure})"]
        if program in ("exit", "return", "break", "continue", "shift", "wait"):
            return self._control(program, words)
        return self._set(words) if program == "set" else self._on_the_process(program, words)

    def _wait_for(self, words: list[str], stops: bool) -> Lines:
        if self._scope.subshell or any(word[0] in "-%" for word in words):
            raise Uncovered("`wait` in this form")
        jobs = [item.code(True) for item in items_of(words, self._expander)]
        return [Group("script.wait(", [*jobs, *["may_fail=True"] * (not stops)], ")")]

    def _set_arguments(self, words: list[str], is_evaluated: bool) -> Lines | None:
        scope = self._scope
        if scope.function or scope.awaits_options:
            return None
        scope.reads_arguments = True
        if not is_evaluated:
            return [Group("script.set_arguments(", [argv_of(words, self._expander)], ")")]
        # What getopt prints is quoted, so that nothing in it expands.
        variable = re.fullmatch(r"\"?\$\{?(\w+)\}?\"?", " ".join(words))
        values = re.findall(rf"\b{variable[1]}\+?=(.*)", scope.source) if variable else words
        if not values or not all(re.match(r"\"?(\$\(|`) *getopt ", value) for value in values):
            return None
        line = as_text(self._expander.sentence(words, exactly=True)).code
        return [Group("script.set_arguments(", [f"script.words({line})"], ")")]

    def _set(self, words: list[str]) -> Lines | None:
        if not all(re.fullmatch(r"[-+][aeuxvEo]+|pipefail|errexit|nounset|xtrace|allexport", word) for word in words):
            return None
        scope = self._scope
        if any(re.match(r"[-+].*a|allexport", word) for word in words) and (scope.subshell or scope.function):
            return None
        before = scope.has_pipefail, scope.has_pipefail and scope.stops_at_failure
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word[0] in "-+":
                named, is_on = following if "o" in word else "", word[0] == "-"
                scope.stops_at_failure = is_on if "e" in word or named == "errexit" else scope.stops_at_failure
                scope.forbids_unset = is_on if "u" in word or named == "nounset" else scope.forbids_unset
                scope.exports_all = is_on if "a" in word or named == "allexport" else scope.exports_all
                scope.has_pipefail = is_on if named == "pipefail" else scope.has_pipefail
        now = scope.has_pipefail, scope.has_pipefail and scope.stops_at_failure
        # The script's own pipelines carry the option in their text.
        if now == before or not sources_a_file(scope.source):
            return []
        return [f"script.pipefail({'errexit=True' if now[1] else '' if now[0] else 'False'})"]

    def _print(self, program: str, words: list[str]) -> Lines | None:
        option = literal(words[0]) if words else None
        if program == "echo" and (option == "-e" or not re.fullmatch(r"-[neE]+", option or "")):
            code = as_text(self._expander.sentence(words[option == "-e" :])).code
            return [Group("script.echo(", [f"escapes({code})" if option == "-e" else code], ")")]
        if program == "printf" and len(words) == 1 and "%" not in words[0] and re.search(r"\\n[\"']$", words[0]):
            line = as_text(self._expander.value(words[0][:-3] + words[0][-1])).code
            return [Group("script.echo(", [f"escapes({line})"], ")")]
        return None

    def _control(self, program: str, words: list[str]) -> Lines | None:
        scope = self._scope
        # A failure has ended the run already.
        is_passed_on = program == "exit" and re.fullmatch(r"\"?(\$\?|\$\{PIPESTATUS\[0\]\})\"?", "".join(words))
        if len(words) > 1 or not (is_passed_on or all(re.fullmatch(r"-?[0-9]+", word) for word in words)):
            return None
        number = int(words[0]) if words and not is_passed_on else 0
        if program == "wait" and not words:
            if scope.subshell:
                raise Uncovered("`wait` in a subshell")
            return ["script.wait()"] if scope.stale.pop("&", None) or scope.function else []
        if program == "shift" and scope.function:
            return [f"arguments = arguments[{number or 1}:]"]
        if program == "shift":
            scope.reads_arguments = True
            return [f"script.shift({', '.join([*words, *['required=True'] * scope.stops_at_failure])})"]
        if program == "exit" and (status := number % 256):
            if scope.subshell == "job" or (scope.subshell and not scope.stops_at_failure):
                raise Uncovered("`exit` in a subshell")
            return [f"raise script.refusal({status if status > 1 else ''})"]
        if program == "exit" and (scope.function or scope.subshell):
            raise Uncovered("`exit 0` in a function or a subshell")
        if program == "exit":
            return ["return script.build()"]
        if program == "return" and number and scope.stops_at_failure and scope.function and not scope.subshell:
            return [f"raise script.refusal({number if number > 1 else ''})"]
        if program == "return":
            return ["return"] if scope.function and not scope.subshell and not number else None
        return [program] if scope.can_break and not words and program != "wait" else None

    def _on_the_process(self, program: str | None, words: list[str]) -> Lines | None:
        if program == "mkdir":
            folders = [word for word in words if word != "-p"]
            # Without -p, it fails where the folder is there, which may be the point.
            if (
                folders
                and ("-p" in words or not self._scope.stops_at_failure)
                and not any(word[0] == "-" or needs_the_shell(word) for word in folders)
            ):
                return [Group("script.mkdir(", [item.code(True) for item in items_of(folders, self._expander)], ")")]
        if program in ("cd", "pushd") and len(words) == 1 and words[0][0] not in "-+" and not needs_the_shell(words[0]):
            return [f"script.{program}({as_text(self._expander.value(words[0])).code})"]
        if program == "cd" and words in (["-"], []):
            return ["script.cd_back()" if words else 'script.cd(script.env("HOME"))']
        # A script expands none, unless `shopt` says so.
        if program == "alias":
            return []
        if program == "popd" and not words:
            return ["script.popd()"]
        if program == "ulimit" and len(words) == 2 and re.fullmatch(r"-[SH]?[nucslv]", words[0]):
            limit = words[1] if words[1].isdigit() else as_word(self._expander.value(words[1]))
            return None if self._scope.subshell else [f"script.ulimit({string(words[0])}, {limit})"]
        if program == "module" or (program == "conda" and words[:1] in (["activate"], ["deactivate"])):
            self._scope.look_at_results()
            return [Group(f"script.{program}(", [item.code(True) for item in items_of(words, self._expander)], ")")]
        return None

    def _source(self, word: str, command: SimpleCommand, stops: bool) -> Lines:
        scope = self._scope
        if word.rstrip("\"'").endswith("parse_options.sh") and scope.awaits_options:
            return self._take_options()
        if is_only_for_yaml(word, scope.source):
            return []
        scope.look_at_results()
        scope.has_sourced = True
        given = [f"{name}={code}" for name, code in self._assigner.own_variables(command).items()]
        given[:0] = ["required=True"] * stops + ["export_all=True"] * scope.exports_all
        # The file may set those that the script assigns only later, or only sometimes.
        unassigned = () if scope.loops or scope.function else (scope.facts.inherited & scope.facts.read) - scope.seen
        call = Group("script.source(", [as_text(self._expander.value(word)).code, *given], ")")
        return [call, *map(scope.from_outside, sorted(unassigned))]

    def _take_options(self) -> Lines:
        scope, lines = self._scope, Lines()
        scope.awaits_options, scope.has_taken_options = False, True
        for variable in sorted(scope.sure - scope.settings.keys() - scope.stale.keys()):
            is_text = scope.facts.types.get(variable) not in ("list", "array")
            if variable.islower() and is_text and scope.is_read(variable) and variable not in scope.secrets:
                self._assigner.add_override(variable, "")
        for variable, setting in scope.settings.items():
            name = scope.name_of(variable)
            if not (scope.is_read(variable) or variable in scope.facts.exported):
                continue
            if setting.default.text is None:
                lines.append(f"{name} = options.{setting.name} or {name}")
            elif not scope.is_direct(variable):
                given = setting.default._replace(code=f"options.{setting.name}", text=None)
                lines.append(f"{name} = {(as_text(given) if scope.facts.types[variable] == 'str' else given).code}")
            if variable in scope.facts.exported:
                lines.append(f"script.assign({string(variable)}, {as_word(scope.read(variable))})")
        return lines
