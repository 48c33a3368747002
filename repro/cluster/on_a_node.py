"""What srun starts on each node for a test: it gives a launch this node's place in the job, and becomes it."""

import os
import sys


def main() -> int:
    from repro.cluster.placement import job_variables, placed
    from repro.compat.allocation import allocation_of
    from repro.errors import ReproError
    from repro.plan import Launch
    from repro.plan.environment import apply_changes
    from repro.trace.launch_process import become

    if not (allocation := allocation_of(os.environ)):
        raise ReproError("srun has given this node no place in a job", 2)
    launch = placed(Launch(tuple(sys.argv[1:]), os.getcwd()), allocation, None)
    return become(list(launch.argv), apply_changes(launch.env, {**os.environ, **job_variables(allocation, None)}))


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from repro.errors import guarded

    sys.exit(guarded(main))
