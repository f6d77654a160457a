"""Runs .tflite files in the child process, which keeps only the latest ones."""

import os

import pytest
from support import assert_close, normal, run, tf
from targets.exports import graph_of

import protosurgeon as ps
from protosurgeon.runtime import converters, litert_files
from protosurgeon.support.isolation import CrashError, call_in_child

X = normal(1, 2)


def file_of(source):
    return ps.export(source, target="litert", verify=False).exported


def multiplier(factor):
    return file_of(graph_of(lambda x: x * factor, (1, 2)))


def opened(data):
    return litert_files.open_litert(data, ["x"], ["y"])


def test_a_file_is_sent_to_the_child_once(monkeypatch):
    data = multiplier(3)
    sent = []

    def record(failure, function, *arguments):
        sent.extend(argument for argument in arguments if argument is data)
        return converters.isolated(failure, function, *arguments)

    monkeypatch.setattr(litert_files, "isolated", record)
    run_file = opened(data)
    for x in (X, -X, X + 1):
        assert_close(run_file({"x": x})["y"], x * 3)
    assert len(sent) == 1


def test_more_files_than_the_child_keeps_run_in_turn():
    files = {factor: opened(multiplier(factor)) for factor in (2, 3, 4)}
    for factor in (2, 3, 2, 4, 2, 3, 4):
        assert_close(files[factor]({"x": X})["y"], X * factor)


def test_a_file_runs_again_after_the_child_has_crashed():
    run_file = opened(multiplier(3))
    run_file({"x": X})
    with pytest.raises(CrashError):
        call_in_child(os.abort)
    assert_close(run_file({"x": -X})["y"], X * -3)


def test_a_file_runs_again_after_an_input_that_it_cannot_take():
    source = graph_of(lambda x: tf.nn.relu(x + x[:, :2]), (None, None))
    run_file = opened(file_of(source))
    with pytest.raises(ps.RunError):
        run_file({"x": normal(1, 3)})
    assert_close(run_file({"x": X})["y"], run(source, "y", {"x": X}))
