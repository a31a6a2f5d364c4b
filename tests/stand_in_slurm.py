"""Stand-ins for sbatch, squeue and scancel that run jobs on this machine, and tasks for those jobs.

Like SLURM with its usual grace, they leave a job to end its own walltime. Workers import this, so it imports little.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

# A job's id is its process group. It is in the queue while `<id>.live` exists.
_COMMANDS = {
    "sbatch": """
[ -e refusal ] && { cat refusal >&2; exit 1; }
script=$(mktemp "$PWD/XXXXXX.sh")
cp "$1" "$script"
setsid bash -c 'touch $$.live; echo $$ >> submitted; touch "$0.begun"; bash "$0"; rm $$.live' "$script" >> log 2>&1 &
until [ -e "$script.begun" ]; do sleep 0.02; done
echo "Notice: 3 nodes are down"
echo "Submitted batch job $!"
""",
    "squeue": 'for job in *.live; do [ -e "$job" ] && echo "${job%.live} R"; done; true',
    "scancel": 'for job; do [ -e "$job.live" ] && kill -TERM -- "-$job"; rm -f "$job.live"; done',
}


class StandInSlurm:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "submitted").touch()
        for name, body in _COMMANDS.items():
            (folder / name).write_text(f"#!/bin/bash\ncd '{folder}'\n{body}\n")
            (folder / name).chmod(0o755)

    def submitted(self):
        return [int(line) for line in (self.folder / "submitted").read_text().split()]

    def queue(self):
        return [job for job in self.submitted() if (self.folder / f"{job}.live").exists()]

    def scripts(self):
        return [path.read_text() for path in self.folder.glob("*.sh")]

    def kill(self, job):
        """As when its node fails."""
        with suppress(ProcessLookupError):
            os.killpg(job, signal.SIGKILL)
        (self.folder / f"{job}.live").unlink(missing_ok=True)


def act(role, folder):
    """Note that the task has begun, and in which job. Then do as the role says."""
    with open(Path(folder, role), "a") as file:
        print(os.getpgrp(), file=file)
    if role == "crash":
        os._exit(1)
    while role.startswith("wait") and not Path(folder, "go").exists():
        time.sleep(0.05)
    return role


def attempts(role, folder):
    """The job of each time that the task began."""
    path = Path(folder, role)
    return [int(line) for line in path.read_text().split()] if path.exists() else []
