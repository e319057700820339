"""The last rank dies while the others wait for it."""

import os
import signal

import opforge as ops


def killed(world):
    ops.all_gather(1)
    if world.is_last:
        os.kill(os.getpid(), signal.SIGKILL)
    ops.all_gather(1)


def raising(world):
    """It leaves a task that can never finish."""
    ops.all_gather(1)
    if world.is_last:
        ops.all_gather(1, sync_op=False)
        raise LookupError("the last rank gives up")
    world.total(1)
