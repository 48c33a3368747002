"""Variables and flags that differ from one run to the next, and say nothing about either."""

import re
from functools import lru_cache

_VARIABLES = re.compile(
    r"(SSH|XDG|TMUX|DBUS|VSCODE|TERM|GNOME|KDE|ITERM|KITTY|WT|BYOBU|ZELLIJ|SLURMD?|SRUN|SBATCH|SALLOC|PBS|LSB|PMIX?|OMPI"
    r"|KUBERNETES|REPRO|PYTEST|GITHUB|RUNNER|BASH_FUNC|GPG|JPY|MOTD|SUDO|SYSTEMD|LESS)(_.*)?"
    r"|.*_SERVICE_(HOST|PORT.*)|.*_PORT_[0-9]+_(TCP|UDP).*|_.*|PS[0-4]|HIST\w+|LESS\w+|LC_TERMINAL\w*"
    r"|(OLD)?PWD|SHLVL|DISPLAY|WINDOW(ID)?|STY|COLUMNS|LINES|COLORTERM|LS_COLORS|PROMPT_COMMAND|MAIL|HOSTNAME|KRB5CCNAME"
    r"|TMPDIR|XAUTHORITY|INVOCATION_ID|JOURNAL_STREAM|SESSION_MANAGER|JOB_COMPLETION_INDEX|MASTER_(ADDR|PORT)"
)
_SETTINGS = re.compile(r"(\S+ )?--(master-(addr|port)|main-process-(ip|port)|rdzv-(id|endpoint))|log")


def is_noise_variable(name: str) -> bool:
    return bool(_VARIABLES.fullmatch(name))


@lru_cache(maxsize=1 << 15)
def is_noise_setting(name: str) -> bool:
    return bool(_SETTINGS.fullmatch(name.replace("_", "-")))
