"""Tests the child process in which native code may crash."""

import os
import signal

import pytest
from support import python

from protosurgeon.support.isolation import CrashError, call_in_child


def test_one_child_serves_every_call_and_passes_errors_on():
    child = call_in_child(os.getpid)
    assert child != os.getpid()
    with pytest.raises(ZeroDivisionError):
        call_in_child(divmod, 1, 0)
    assert call_in_child(os.getpid) == child


def test_the_child_runs_its_own_calls_itself():
    assert call_in_child(call_in_child, os.getpid) == call_in_child(os.getpid)


def test_what_the_child_prints_does_not_spoil_its_answer(capfd):
    assert call_in_child(os.write, 1, b"noise") == len("noise")
    assert capfd.readouterr() == ("", "")


def test_a_crash_is_an_error_and_the_next_call_gets_a_new_child():
    with pytest.raises(CrashError, match=f"signal {signal.SIGABRT.value}"):
        call_in_child(os.abort)
    assert call_in_child(divmod, 7, 2) == (3, 1)


def test_an_interrupted_call_leaves_no_answer_for_the_next():
    code = """
import signal, time
from protosurgeon.support.isolation import call_in_child

signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    call_in_child(time.sleep, 30)
except KeyboardInterrupt:
    print(call_in_child(divmod, 7, 2))
"""
    assert python(code) == "(3, 1)\n"


def test_the_child_ends_with_the_program():
    code = "import os\nfrom protosurgeon.support.isolation import call_in_child\n"
    child = int(python(code + "print(call_in_child(os.getpid))"))
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
