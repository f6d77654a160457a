"""Every error survives pickle and copy, as it must to leave a worker process."""

import copy
import pickle
import pkgutil
from importlib import import_module

import pytest
from support import TESTDATA, parse

import protosurgeon as ps
from protosurgeon.graph import walks


def error_classes():
    for module in pkgutil.walk_packages(ps.__path__, "protosurgeon."):
        import_module(module.name)
    classes = [ps.SurgeryError]
    for error_class in classes:
        classes.extend(error_class.__subclasses__())
    return classes


def clones_of(error):
    return [pickle.loads(pickle.dumps(error)), copy.copy(error), copy.deepcopy(error)]


@pytest.mark.parametrize("error_class", error_classes())
def test_an_error_keeps_its_class_message_and_attributes(error_class):
    if error_class is walks.CycleError:  # It pickles itself, as the names of its nodes.
        error = walks.CycleError(["a", "b"])
    else:
        error = error_class.__new__(error_class, "It went wrong.")
        error.details = ["a", "b"]
    for clone in clones_of(error):
        assert type(clone) is error_class
        assert str(clone) == str(error)
        assert vars(clone) == vars(error)


def look_up_a_missing_node():
    return ps.load(TESTDATA / "a.pb").graph["logit"]


def sort_a_cycle():
    cycle = 'node { name: "a" op: "Neg" input: "b" } node { name: "b" op: "Neg" input: "a" }'
    walks.topological(ps.load(parse(cycle)).graph)


def export_an_op_that_the_target_lacks():
    graph_def = parse("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "Qr" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
    """)
    ps.export(graph_def, target="android", outputs="y")


def fail_a_verification():
    raise ps.VerificationError(ps.verify(TESTDATA / "a.pb", TESTDATA / "b.pb"))


@pytest.mark.parametrize(
    "fail",
    [look_up_a_missing_node, sort_a_cycle, export_an_op_that_the_target_lacks, fail_a_verification],
)
def test_what_a_real_error_holds_survives_too(fail):
    with pytest.raises(ps.SurgeryError) as raised:
        fail()
    error = raised.value
    assert type(error) is not ps.SurgeryError
    for clone in clones_of(error):
        assert str(clone) == str(error)
        assert vars(clone).keys() == vars(error).keys()
