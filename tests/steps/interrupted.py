"""Run one study again and again, each time until a fault strikes at a random file operation, and then to its end.

The same run is then made in a second folder, unbroken.
Each attempt is a fork of this process, so that the libraries are imported once.
"""

import errno
import json
import os
import random
import re
import signal
import sys
import traceback

import hepascope as hs
from hepascope.runtime.executor import in_this_process
from hepascope.steps import analysis  # noqa: F401

STRUCK, FINISHED = 7, 0
# The files at which to strike, within how many operations on them, and how often.
STAGES = (
    ("", 8, 2),
    ("features|overlays|records/tiles", 40, 7),
    ("tissue|records/tissue", 60, 6),
    ("models", 18, 9),
    (r"\.partial-\w+\.csv|tables|figures", 40, 2),
)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def press_ctrl_c():
    raise KeyboardInterrupt


def attempt(flags, fault=None, where="", after=0):
    aimed_at = re.compile(f"{re.escape(flags['out'])}/({where})")

    def count(event, arguments):
        nonlocal after
        writes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if fault and writes and aimed_at.match(str(arguments[0])) and (after := after - 1) == 0:
            fault()

    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    sys.addaudithook(count)
    try:
        with in_this_process():
            hs.run(**flags)
        os._exit(FINISHED)
    except KeyboardInterrupt, OSError:
        os._exit(STRUCK)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    flags, draw = json.loads(sys.argv[1]), random.Random(0)
    faults = [kill] * 20 + [fill_the_disk, press_ctrl_c] * 3
    draw.shuffle(faults)
    moments = [(where, draw.randint(1, most)) for where, most, times in STAGES for _ in range(times)]
    endings = [(fault.__name__, attempt(flags, fault, *at)) for fault, at in zip(faults, moments, strict=True)]
    last = [attempt(flags), attempt(flags | {"out": sys.argv[2]})]
    print(json.dumps({"endings": endings, "last": last}), file=sys.stderr)
