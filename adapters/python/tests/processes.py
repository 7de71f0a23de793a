"""Runs a function in a new process, which is a fork of one that has done the slow imports and nothing else."""

import multiprocessing
import os
import signal

from idempotency_sidecar import install

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", "chats.preload"])

KILLED = -signal.SIGKILL


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def launch(function, *args):
    """Returns the process's exit code."""
    process = _context.Process(target=_main, args=(dict(os.environ), function, args))
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


def _main(environment, function, args):
    os.environ.clear()
    os.environ.update(environment)
    install()
    function(*args)
