"""A frozen model has the values that TensorFlow's own loader would leave."""

import numpy as np
import plain_tensorflow
import pytest
from support import (
    assert_close,
    build,
    checkpoint,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)
from tensorflow.python.saved_model import builder_impl

import protosurgeon as ps

FEEDS = {"x": np.float32(1)}


def served(folder, make):
    """Writes a SavedModel that multiplies `x` by a value, and has an init op.

    `make` returns the value and the init op. It gets a function that runs an op before the save.
    """

    def export():
        with tf.Session() as session:
            value, init_op = make(session.run)
            x = placeholder(shape=())
            y = tf.multiply(x, value, name="y")
            signature = tf.saved_model.predict_signature_def({"x": x}, {"y": y})
            builder = builder_impl._SavedModelBuilder(str(folder))
            builder.add_meta_graph_and_variables(
                session, ["serve"], {"serving_default": signature}, init_op=tf.group(init_op)
            )
            builder.save()

    build(export)
    return folder


def stored(perform, resource=True):
    """Returns a variable `v` that is saved with the value 2."""
    v = variable("v", 2.0, resource)
    perform(v.initializer)
    return v


def legacy_op_beside_the_init_signature(perform):
    v = stored(perform)
    tf.add_to_collection("legacy_init_op", tf.group(v.assign(5.0)))
    return v, []


def import_that_nothing_runs(perform):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    keys = np.array([1])
    perform(table.insert(keys, [10.0]))
    tf.raw_ops.LookupTableImportV2(table_handle=table.resource_handle, keys=keys, values=[0.0])
    return table.lookup(np.int64(1)), []


def two_assignments(perform):
    v = stored(perform)
    last = tf.constant(7.0)
    with tf.control_dependencies([v.assign(5.0)]):
        return v, v.assign(last, read_value=False)


def one_name_for_two_kinds(perform):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="v", name="other")
    ref = stored(perform, resource=False)
    total = ref + tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
    return total, tf.raw_ops.AssignVariableOp(resource=handle, value=100.0)


@pytest.mark.parametrize(
    "make",
    [
        legacy_op_beside_the_init_signature,
        import_that_nothing_runs,
        two_assignments,
        one_name_for_two_kinds,
    ],
)
def test_the_steps_of_loading(make, tmp_path):
    folder = served(tmp_path / "model", make)
    (expected,) = plain_tensorflow.run(folder, ["y"], FEEDS)
    assert_close(run(ps.freeze(folder), "y", FEEDS), expected)


def test_a_step_that_reads_its_own_variable_is_refused(tmp_path):
    def make(perform):
        v = stored(perform)
        return v, v.assign(v * 7)

    with pytest.raises(ps.SurgeryError, match=r"'v' .*from its own value"):
        ps.freeze(served(tmp_path / "model", make))


@pytest.mark.parametrize("format", ["saved-model", "checkpoint"])
@pytest.mark.parametrize("resource", [False, True])
def test_a_variable_that_is_kept_is_still_set_by_loading(resource, format, tmp_path):
    def make(perform):
        v = stored(perform, resource)
        factor = variable("factor", 7.0, resource)
        perform(factor.initializer)
        return v, v.assign(v * factor)

    source = served(tmp_path / "model", make)
    result = ps.freeze(source, keep="v", output=tmp_path / "out", format=format, verify=True)
    assert [node.name for node in result.variables] == ["v"]
    assert plain_tensorflow.run(tmp_path / "out", ["y"], FEEDS) == [14]


def test_a_local_variable_that_is_kept_has_its_initializer(tmp_path):
    def make():
        local = variable("local", 5.0, collections=[tf.GraphKeys.LOCAL_VARIABLES])
        tf.identity(placeholder(shape=()) * variable("w", 2.0) * local, name="y")

    source = checkpoint(tmp_path / "in", make)
    ps.freeze(source, outputs="y", keep="local", output=tmp_path / "out", format="saved-model")
    assert plain_tensorflow.run(tmp_path / "out", ["y"], FEEDS) == [10]


def test_a_kept_variable_cannot_start_from_one_that_loading_sets_too(tmp_path):
    def make(perform):
        v = stored(perform)
        other = variable("other", 7.0, resource=True)
        perform(other.initializer)
        with tf.control_dependencies([other.assign(3.0)]):
            set_up = v.assign(other * 2)
        return v, set_up

    with pytest.raises(ps.SurgeryError, match="stays unfrozen is initialized from 'other'"):
        ps.freeze(served(tmp_path / "model", make), keep="v")


def test_a_warm_start_from_another_checkpoint_is_refused(tmp_path):
    other = checkpoint(tmp_path / "other", lambda: variable("v", 50.0))

    def make(perform):
        v = stored(perform)
        tf.train.init_from_checkpoint(str(other), {"v": v})
        return v, v.initializer

    with pytest.raises(ps.SurgeryError, match=r"'v' is initialized from .*RestoreV2"):
        ps.freeze(served(tmp_path / "model", make))


def test_a_saver_that_reshapes_still_names_the_keys(tmp_path):
    def make():
        w = variable("w", [1.0])
        tf.multiply(placeholder(shape=()), w, name="y")
        variable("average", [9.0])
        tf.train.Saver({"average": w}, reshape=True).export_meta_graph(str(tmp_path / "graph.meta"))

    prefix = checkpoint(tmp_path, make)
    frozen = ps.freeze(tmp_path / "graph.meta", checkpoint=prefix, outputs="y")
    assert_close(run(frozen, "y", FEEDS), [9])


@pytest.mark.parametrize(
    ("kind", "markers"),
    [
        (tf2.lookup.experimental.MutableHashTable, []),
        (tf2.lookup.experimental.DenseHashTable, [-5, -6]),
    ],
)
def test_an_anonymous_table_keeps_its_rows(kind, markers, tmp_path):
    table = kind(tf.int64, tf.int64, -1, *markers, experimental_is_anonymous=True)
    table.insert(np.array([1, 2]), np.array([10, 20]))
    spec = tf.TensorSpec([None], tf.int64, "x")
    folder = saved_module(tmp_path / "model", lambda x: {"y": table.lookup(x)}, spec, table=table)
    assert run(ps.freeze(folder), "y", {"x": [2, 3]}).tolist() == [20, -1]

    ps.convert(folder, output=tmp_path / "again", format="saved-model")
    again = tf2.saved_model.load(str(tmp_path / "again"))
    found = again.signatures["serving_default"](x=np.array([2, 3]))
    assert found["y"].numpy().tolist() == [20, -1]


@pytest.mark.parametrize(
    "verb",
    [
        lambda model, _: ps.freeze(model, outputs="y"),
        lambda model, out: ps.convert(model, output=out, format="checkpoint"),
        lambda model, out: ps.merge([model, model], output=out / "merged.pb"),
    ],
)
def test_state_that_only_its_own_saver_restores_is_never_dropped(verb, tmp_path):
    def make():
        v = variable("v", 2.0)
        tf.multiply(placeholder(shape=()), v, name="y")

    prefix = checkpoint(tmp_path / "run", make)
    model = ps.load(prefix)
    model.graph.insert_after("save/RestoreV2", "Sqrt")
    ps.save(model, f"{prefix}.meta", force=True)
    with pytest.raises(ps.SurgeryError, match=r"own saver can restore '.*v'"):
        verb(prefix, tmp_path / "out")
