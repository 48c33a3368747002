"""The commands by their task, each with its line of help and an example."""

from typing import NamedTuple


class Command(NamedTuple):
    summary: str
    example: str


GROUPS = {
    "Test a training": {
        "test": Command(
            "Tell whether a training is right: it trains, repeats, resumes, and is unchanged",
            "--resume-args '--resume {checkpoint}' python train.py",
        ),
        "verify": Command("Make one of those tests on a whole training, or hold it to a golden", "--steps 20 train.sh"),
    },
    "Test a launch": {
        "check": Command("Find the faults of a launch before it starts", "--static train.sh"),
        "trace": Command("Show what a script or a command would launch, without starting it", "train.sh --lr 1e-4"),
        "init": Command("Give a repository's launch scripts golden tests and a CI workflow", ""),
        "port": Command("Write a Python recipe from a bash script, and prove it", "train.sh -o recipe.py"),
    },
    "Run a job": {
        "run": Command("Run and record a command, a script or a recipe", "--name baseline python train.py"),
        "submit": Command("Launch on every node, through Slurm or Kubernetes", "slurm --nodes 2 --gpus 8 train.sh"),
        "stacks": Command("Show where each rank of a live run stands; the run goes on", "last"),
        "cancel": Command("End a submitted job or a running run", "last"),
    },
    "Look at runs": {
        "runs": Command("List the recorded runs, or rank them by a metric", "--sort val_loss"),
        "show": Command("Show a run: its summary, its metrics, and why it failed", "last"),
        "diff": Command("Compare two runs, scripts, commands, recipes or saved plans", "last~1 last"),
        "report": Command("Write one HTML page that compares runs", "last~1 last"),
    },
    "Keep and repeat runs": {
        "replay": Command("Launch a recorded run again, and compare the two", "--restore last"),
        "restore": Command("Write a run's code, its pinned packages and its command into a folder", "last ../then"),
        "export": Command("Pack a run into one archive", "-o run.zip last"),
        "prune": Command("Delete the records of old runs", "--older-than 30d"),
    },
    "Test a machine": {
        "doctor": Command("Show the devices and frameworks here, and what each recipe still lacks", ""),
        "selftest": Command("Test a device with the four smoke trainers", "--device npu -o result.zip"),
    },
}
# Scripts and jobs call these.
_INTERNAL = {
    "node": Command("What a submitted job runs on each node", "-- train.sh"),
    "helpers": Command("Print the folder that holds parse_options.sh and pglbox_util.sh", ""),
}
COMMANDS = {name: command for group in (*GROUPS.values(), _INTERNAL) for name, command in group.items()}
