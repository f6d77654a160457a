"""Large constants stay in their file until something looks at them, and nobody can tell."""

import copy
import gc
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, build, normal, placeholder, run, tf

import protosurgeon as ps
from protosurgeon.formats import protos, wire
from protosurgeon.support import deferred

FIRST = normal(128, 128, seed=1)
SECOND = normal(128, 128, seed=2)
X = normal(2, 128)


def layers(first=FIRST, second=SECOND):
    def make():
        hidden = placeholder(shape=(None, 128)) @ tf.constant(first, name="first")
        tf.matmul(tf.tanh(hidden, name="hidden"), tf.constant(second, name="second"), name="y")

    return build(make)


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(wire, "PIECE_BYTES", 100)
    monkeypatch.setattr(deferred, "_CHUNK_BYTES", 10_000)


@pytest.fixture
def path(tmp_path):
    return written(layers(), tmp_path / "model.pb")


def written(graph_def, path):
    path.write_bytes(graph_def.SerializeToString())
    return path


@pytest.fixture
def no_whole_reads(monkeypatch):
    monkeypatch.setattr(deferred.InFile, "_fetch", lambda _: pytest.fail("A constant was read."))


JOBS = {
    "convert": lambda path, **options: ps.convert(path, **options),
    "extract": lambda path, **options: ps.extract(path, inputs="hidden", **options),
    "freeze": lambda path, **options: ps.freeze(path, **options),
    "merge": lambda path, **options: ps.merge({"a": path, "b": ps.load(path)}, **options),
    "optimize": lambda path, **options: ps.optimize(path, **options),
    "export": lambda path, **options: ps.export(path, target="tf1.7", verify=False, **options),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_copies_constants_through_and_gives_the_same_bytes(
    job, path, tmp_path, monkeypatch, no_whole_reads
):
    job(path, output=tmp_path / "deferred.pb")
    monkeypatch.setattr(protos, "_MAY_STAY_OPEN", False)
    job(path, output=tmp_path / "parsed.pb")
    assert (tmp_path / "deferred.pb").read_bytes() == (tmp_path / "parsed.pb").read_bytes()
    assert SECOND.tobytes() in (tmp_path / "deferred.pb").read_bytes()


def test_reports_read_no_constant(path, no_whole_reads):
    assert "32,768 parameters" in str(ps.inspect(path))
    assert not ps.check(path)


@pytest.mark.parametrize("format", ["pbtxt", "meta", "saved-model", "checkpoint"])
def test_every_format_gets_the_values(format, path, tmp_path):
    ps.convert(path, output=tmp_path / "out", format=format)
    assert_close(run(ps.load(tmp_path / "out"), "y", {"x": X}), run(layers(), "y", {"x": X}))


def test_every_view_of_a_node_is_whole(path):
    original = next(node for node in layers().node if node.name == "first")
    assert ps.load(path).graph["first"].deferred
    assert ps.load(path).graph["first"].proto == original
    assert ps.load(path).graph["first"].attrs.raw("value") == original.attr["value"]
    assert np.array_equal(ps.load(path).graph["first"].attrs["value"], FIRST)
    assert ps.load(path).graph.to_graph_def() == layers()
    with ps.load(path).graph["first"].editing() as proto:
        assert proto == original


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_clone_needs_no_file(clone, path):
    model = clone(ps.load(path))
    path.write_bytes(b"")
    assert np.array_equal(model.graph["first"].value, FIRST)


def assign_value(node):
    node.value = SECOND


def assign_attr(node):
    node.attrs["value"] = SECOND


def become_another_constant(node):
    node.become("Const", value=SECOND)


def become_another_op(node):
    node.become("Identity", ["second"])


def edit_the_proto(node):
    with node.editing() as proto:
        proto.attr["value"].tensor.tensor_content = SECOND.tobytes()


EDITS = [assign_value, assign_attr, become_another_constant, become_another_op, edit_the_proto]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_wins_over_the_file_and_spares_a_copy(edit, path, tmp_path):
    model = ps.load(path)
    untouched = model.copy()
    edit(model.graph["first"])
    ps.save(model, tmp_path / "out.pb")
    assert np.array_equal(run(tmp_path / "out.pb", "first"), SECOND)
    assert np.array_equal(untouched.graph["first"].value, FIRST)


@pytest.mark.parametrize("edit", EDITS)
def test_a_transaction_brings_the_value_back(edit, path):
    graph = ps.load(path).graph
    with pytest.raises(KeyError), graph.transaction():
        edit(graph["first"])
        raise KeyError
    assert graph.to_graph_def() == layers()


def test_a_constant_does_not_follow_the_array_that_it_was_given():
    array = FIRST.copy()
    constant = ps.load(layers()).graph.constant(array)
    array[:] = 0
    assert np.array_equal(constant.value, FIRST)
    assert not constant.value.flags.writeable


def test_equal_constants_are_still_shared(tmp_path):
    ends_otherwise = np.concatenate([FIRST[:-1], SECOND[-1:]])
    equal = ps.optimize(written(layers(FIRST, FIRST), tmp_path / "equal.pb"))
    unequal = ps.optimize(written(layers(FIRST, ends_otherwise), tmp_path / "unequal.pb"))
    assert len(equal.graph.find(op="Const")) == 1
    assert len(unequal.graph.find(op="Const")) == 2


def replace_by_another(path):
    ps.save(ps.load(layers(SECOND, FIRST)), path)


@pytest.mark.parametrize(
    "harmless",
    [Path.unlink, replace_by_another, lambda path: path.chmod(0o400)],
    ids=["deleted", "replaced", "chmod"],
)
def test_a_model_keeps_its_values_when_its_path_changes(harmless, path):
    model = ps.load(path)
    harmless(path)
    assert np.array_equal(model.graph["first"].value, FIRST)


@pytest.mark.parametrize("content", [b"", layers(SECOND, FIRST).SerializeToString()], ids=len)
def test_a_file_that_is_written_over_is_never_mixed_in(content, path, tmp_path):
    model = ps.load(path)
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ps.SurgeryError, match="has changed since the model was loaded"):
        ps.save(model, tmp_path / "out.pb")
    assert not (tmp_path / "out.pb").exists()


def test_a_model_can_replace_its_own_file(path):
    ps.convert(path, output=path, force=True)
    assert ps.load(path).graph.to_graph_def() == layers()


def test_the_file_is_closed_with_the_model(path):
    descriptor = ps.load(path).graph["first"].deferred._file._descriptor
    gc.collect()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


def large_attr_beside_the_value(node):
    node.attr["other"].tensor.CopyFrom(tf.make_tensor_proto(normal(256, 256)))


def stand_in_as_text(node):
    node.attr["note"].s = deferred.STAND_IN


def custom_op(node):
    node.op = "MyConst"


@pytest.mark.parametrize("oddity", [large_attr_beside_the_value, stand_in_as_text, custom_op])
def test_an_odd_node_survives(oddity, tmp_path):
    graph_def = layers()
    oddity(next(node for node in graph_def.node if node.name == "first"))
    ps.save(ps.load(written(graph_def, tmp_path / "odd.pb")), tmp_path / "out.pb")
    assert tf.GraphDef.FromString((tmp_path / "out.pb").read_bytes()) == graph_def


def test_a_constant_may_be_given_the_stand_in_as_text(path, tmp_path):
    model = ps.load(path)
    model.graph["first"].attrs["_note"] = deferred.STAND_IN
    ps.save(model, tmp_path / "out.pb")
    assert np.array_equal(run(tmp_path / "out.pb", "first"), FIRST)


def test_a_constant_does_not_follow_the_array_behind_a_read_only_view():
    array = FIRST.copy()
    view = array[:]
    view.flags.writeable = False
    constant = ps.load(layers()).graph.constant(view)
    array[:] = 0
    assert np.array_equal(constant.value, FIRST)


def test_a_read_only_array_keeps_the_order_of_its_elements():
    array = np.asfortranarray(FIRST)
    array.flags.writeable = False
    assert np.array_equal(ps.load(layers()).graph.constant(array).value, FIRST)
