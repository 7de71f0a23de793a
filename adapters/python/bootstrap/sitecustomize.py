"""Python imports this at its start, because `sidecar run` puts this folder first on PYTHONPATH.

Any Python may read it, so it keeps to the syntax of the oldest, which has no annotations.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_MINIMUM = (3, 11)
_OWN_FAILURE = 125  # as `sidecar run` exits for a failure of its own


def _instrument():
    try:
        from idempotency_sidecar import launch

        launch.instrument()
    except Exception as error:  # Python would print it and go on, unguarded
        sys.stderr.write("sidecar: Python cannot be instrumented, so the program was not started: " + repr(error))
        sys.stderr.write(". To run it with the proxy variables alone, use `sidecar run --no-instrument`.\n")
        sys.stderr.flush()
        os._exit(_OWN_FAILURE)


def _start():
    others = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    first = []
    if sys.version_info < _MINIMUM:
        sys.stderr.write(
            "sidecar: Python " + sys.version.split()[0] + " is older than 3.11 and is not instrumented. "
            "Only clients that follow the proxy and certificate variables are guarded.\n"
        )
    elif os.environ.get("SIDECAR_URL"):  # a child can have been given PYTHONPATH and nothing else
        first = [_FOLDER]  # a script may have put an installed copy of the package before this one
        sys.path[:] = first + others
        _instrument()
    # Python now finds the program's own sitecustomize. If there is none, it ignores the error as it always does.
    _this = sys.modules.pop(__name__)  # Python 2 clears a module that nothing refers to
    sys.path[:] = others
    try:
        __import__("sitecustomize")
    finally:
        sys.path[:0] = first


_start()
