"""Fifty `hamipy apply` at once on a new store. Every other one is killed at a random moment."""

import json
import os
import random
import signal
import sys
from pathlib import Path

from hamipy.cli.apply import command
from tests.queues.build import job, vgpu

# Fails if more workers are inside than the card has room for.
WORK = 'touch in/$HOSTNAME; n=`ls in | wc -l`; sleep 0.02; rm in/$HOSTNAME; [ "$n" -le 4 ]'


def submit(number):
    path = Path(f"{number}.json")
    path.write_text(json.dumps([job(f"{half}{number}", vgpu(2000), 1, WORK) for half in "ab"]))
    if pid := os.fork():
        return pid
    code = 1
    try:
        if number % 2:
            # By the process's own time, so that load does not move every kill to its start.
            signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            signal.setitimer(signal.ITIMER_PROF, random.Random(number).uniform(0.001, 0.03))
        command(["--sim", "--wait", "-f", str(path)], standalone_mode=False)
        code = 0
    except Exception as error:
        print(error, file=sys.stderr)
    finally:
        os._exit(code)


Path("in").mkdir()
codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in list(map(submit, range(50)))]
Path("codes.json").write_text(json.dumps(codes))
