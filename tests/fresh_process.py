"""Runs code in a process that TensorFlow has not touched."""

import os
import subprocess
import sys


def run_fresh(code, *arguments):
    """Returns the finished process, which must have succeeded.

    Importing TensorFlow sets environment variables such as TF2_BEHAVIOR. A child that inherited
    them would start in another state than a user's program does.
    """
    prefixes = ("TF2_", "TF_", "TPU_", "ENABLE_RUNTIME_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done
