from fresh_process import run_fresh

PRELUDE = """
import logging, os, sys, threading
from protosurgeon.support.silence import silenced

logging.basicConfig(format="%(message)s")

def speak(word):
    print(word)
    print(word, file=sys.stderr)
    logging.warning(word)

def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()
"""


def test_only_the_silenced_thread_and_native_code_are_silent():
    code = """
print("unfinished ", end="", file=sys.stderr)
with silenced():
    speak("ours")
    os.write(2, b"native")
    in_thread(speak, "theirs")
speak("after")
"""
    done = run_fresh(PRELUDE + code)
    assert done.stdout.split() == ["theirs", "after"]
    assert done.stderr.split() == ["unfinished", "theirs", "theirs", "after", "after"]


def test_blocks_may_end_in_any_order():
    code = """
first = silenced()
second = silenced()
first.__enter__()
second.__enter__()
first.__exit__(None, None, None)
os.write(2, b"native")
second.__exit__(None, None, None)
os.write(2, b"after")
assert "write" not in vars(sys.stderr)
"""
    assert run_fresh(PRELUDE + code).stderr == "after"


def test_a_program_may_have_no_standard_error():
    code = """
sys.stderr = None
with silenced():
    os.write(2, b"native")
os.close(2)
with silenced():
    pass
"""
    assert run_fresh(PRELUDE + code).stderr == ""
