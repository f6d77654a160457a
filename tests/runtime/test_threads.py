"""Separate models are usable from separate threads, from the first call on."""

import pytest
from fresh_process import run_fresh
from support import TESTDATA

CODE = """
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import protosurgeon as ps

testdata, folder, *jobs = sys.argv[1:]
sys.setswitchinterval(1e-4)
start = threading.Barrier(len(jobs))

def verify(index):
    assert ps.verify(testdata + "/a.pb", testdata + "/a.pb")
    assert not ps.verify(testdata + "/a.pb", testdata + "/b.pb")

def freeze(index):
    frozen = ps.freeze(ps.load(testdata + "/run1"), outputs="logits", verify=True)
    ps.unfreeze(frozen, output=f"{folder}/{index}", format="saved-model", verify=True)

def onnx(index):
    ps.export(testdata + "/a.pb", target="onnx", output=f"{folder}/{index}.onnx", verify=True)

def litert(index):
    ps.export(testdata + "/a.pb", target="litert", output=f"{folder}/{index}.tflite", verify=True)

def tensorflow(index):
    import tensorflow as tf
    assert int(tf.constant(2) * 3) == 6

def work(index):
    start.wait()
    globals()[jobs[index]](index)

with ThreadPoolExecutor(len(jobs)) as pool:
    list(pool.map(work, range(len(jobs))))
print("stdout works")
print("stderr works", file=sys.stderr, flush=True)
os.write(2, b"the descriptor works")
"""
LAST_WORDS = "stderr works\nthe descriptor works"


@pytest.mark.slow
@pytest.mark.parametrize(
    "jobs", ["verify verify freeze freeze", "onnx onnx litert litert verify freeze"]
)
def test_threads_work_at_once_and_print_nothing(jobs, tmp_path):
    done = run_fresh(CODE, TESTDATA, tmp_path, *jobs.split())
    assert done.stdout == "stdout works\n"
    assert done.stderr == LAST_WORDS


@pytest.mark.slow
def test_another_thread_may_import_tensorflow(tmp_path):
    done = run_fresh(CODE, TESTDATA, tmp_path, "verify", "tensorflow", "freeze")
    assert done.stderr.endswith(LAST_WORDS)
