"""Runs a function in a new process, which is a fork of one that has done the slow imports and nothing else."""

import multiprocessing
import os
import signal

import chats

from idempotency_sidecar import install

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", "stripe", *(f"chats.{name.split('.')[0]}" for name in chats.FRAMEWORKS)])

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
