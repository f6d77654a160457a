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
    """`make` takes a function that runs an op before the save. It returns what to multiply by, and the init op."""

    def export():
        with tf.Session() as session:
            value, init_op = make(session.run)
            y = tf.multiply(x := placeholder(shape=()), value, name="y")
            builder = builder_impl._SavedModelBuilder(str(folder))
            signatures = {
                "serving_default": tf.saved_model.predict_signature_def({"x": x}, {"y": y})
            }
            builder.add_meta_graph_and_variables(
                session, ["serve"], signatures, init_op=tf.group(init_op)
            )
            builder.save()

    build(export)
    return folder


def stored(perform, value=2.0, name="v", resource=True, **options):
    perform((made := variable(name, value, resource, **options)).initializer)
    return made


def legacy_op_beside_the_init_signature(perform):
    tf.add_to_collection("legacy_init_op", tf.group((v := stored(perform)).assign(5.0)))
    return v, []


def import_that_nothing_runs(perform):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    perform(table.insert(np.array([1]), [10.0]))
    tf.raw_ops.LookupTableImportV2(
        table_handle=table.resource_handle, keys=np.array([1]), values=[0.0]
    )
    return table.lookup(np.int64(1)), []


def two_assignments(perform):
    v, last = stored(perform), tf.constant(7.0)
    with tf.control_dependencies([v.assign(5.0)]):
        return v, v.assign(last, read_value=False)


def one_name_for_two_kinds(perform):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="v", name="other")
    total = stored(perform, resource=False) + tf.raw_ops.ReadVariableOp(
        resource=handle, dtype=tf.float32
    )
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
    assert_close(run(ps.freeze(folder), "y", FEEDS), *plain_tensorflow.run(folder, ["y"], FEEDS))


def test_a_step_that_reads_its_own_variable_is_refused(tmp_path):
    folder = served(tmp_path / "model", lambda perform: ((v := stored(perform)), v.assign(v * 7)))
    with pytest.raises(ps.SurgeryError, match=r"'v' .*from its own value"):
        ps.freeze(folder)


def test_a_warm_start_from_another_checkpoint_is_refused(tmp_path):
    other = checkpoint(tmp_path / "other", lambda: variable("v", 50.0))

    def make(perform):
        tf.train.init_from_checkpoint(str(other), {"v": (v := stored(perform))})
        return v, v.initializer

    with pytest.raises(ps.SurgeryError, match=r"'v' starts from .*RestoreV2"):
        ps.freeze(served(tmp_path / "model", make))


def test_a_saver_that_reshapes_still_names_the_keys(tmp_path):
    def make():
        tf.multiply(placeholder(shape=()), w := variable("w", [1.0]), name="y")
        variable("average", [9.0])
        tf.train.Saver({"average": w}, reshape=True).export_meta_graph(str(tmp_path / "graph.meta"))

    prefix = checkpoint(tmp_path, make)
    assert_close(
        run(ps.freeze(tmp_path / "graph.meta", checkpoint=prefix, outputs="y"), "y", FEEDS), [9]
    )


@pytest.mark.parametrize("kind", ["MutableHashTable", "DenseHashTable"])
def test_an_anonymous_table_keeps_its_rows(kind, tmp_path):
    markers = [-5, -6] if kind == "DenseHashTable" else []
    table = getattr(tf2.lookup.experimental, kind)(
        tf.int64, tf.int64, -1, *markers, experimental_is_anonymous=True
    )
    table.insert(np.array([1, 2]), np.array([10, 20]))
    spec = tf.TensorSpec([None], tf.int64, "x")
    folder = saved_module(tmp_path / "model", lambda x: {"y": table.lookup(x)}, spec, table=table)
    assert run(ps.freeze(folder), "y", {"x": [2, 3]}).tolist() == [20, -1]
    ps.convert(folder, output=tmp_path / "again", format="saved-model")
    again = tf2.saved_model.load(str(tmp_path / "again"))
    assert again.signatures["serving_default"](x=np.array([2, 3]))["y"].numpy().tolist() == [20, -1]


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

    model = ps.load(prefix := checkpoint(tmp_path / "run", make))
    model.graph.insert_after("save/RestoreV2", "Sqrt")
    ps.save(model, f"{prefix}.meta", force=True)
    with pytest.raises(ps.SurgeryError, match=r"own saver can restore '.*v'"):
        verb(prefix, tmp_path / "out")
