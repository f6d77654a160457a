import subprocess
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from protosurgeon.ops import catalog, hazards, kinds, registry
from protosurgeon.ops.records import Trait
from protosurgeon.runtime.schemas import NodeDef

REGISTRY = registry.Registry(Path(registry.__file__).with_name("registry.pbtxt"))
NAMES = [name for family in catalog.FAMILIES for record in family for name in record.ops.split()]
PATTERNS = [name for name in NAMES if "*" in name]


def test_no_op_has_two_records():
    assert [name for name, count in Counter(NAMES).items() if count > 1] == []


def test_every_record_names_a_real_op():
    # An op with an effect keeps its record even where TensorFlow has dropped it.
    harmless = [op for op, record in catalog.RECORDS.items() if not record.effect]
    assert [op for op in harmless if op not in REGISTRY] == []


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_names_real_ops_and_has_no_trait_that_a_set_would_miss(pattern):
    record = next(r for family in catalog.FAMILIES for r in family if pattern in r.ops.split())
    assert record.effect or any(fnmatchcase(op, pattern) for op in REGISTRY)
    assert record.traits <= {Trait.WRITES_VARIABLE}
    assert not (record.kernel or record.layout or record.weights)


def test_what_may_run_outside_its_cond_has_no_state():
    for op in kinds.SAFE | kinds.SAFE_ON_FLOATS | kinds.SAFE_IF_SIZES_FIT:
        assert not REGISTRY[op].is_stateful, op
        assert not catalog.record_of(op).effect, op


def test_a_kernel_does_not_make_an_op_safe():
    failing = {"Div", "FloorMod", "GatherV2", "Pow", "Range", "Slice", "StridedSlice"}
    assert failing <= kinds.WITH_KERNEL
    assert not failing & (kinds.SAFE | kinds.SAFE_IF_SIZES_FIT)


def test_elementwise_ops_have_as_many_inputs_as_their_trait_says():
    assert {len(REGISTRY[op].proto.input_arg) for op in kinds.UNARY} == {1}
    assert {len(REGISTRY[op].proto.input_arg) for op in kinds.BINARY} == {2}


def test_what_the_registry_calls_commutative_is_so_in_its_record():
    marked = {op for op in kinds.BINARY if REGISTRY[op].proto.is_commutative}
    assert marked <= kinds.COMMUTATIVE


def test_an_op_with_a_layout_has_a_data_format():
    assert all("data_format" in REGISTRY[op].attrs for op in kinds.WITH_LAYOUT)


@pytest.mark.parametrize(
    ("op", "writes"),
    [
        ("AssignAddVariableOp", True),
        ("ResourceApplyAdam", True),
        ("ScatterNdUpdate", True),
        ("ScatterNd", False),
        ("StatefulPartitionedCall", False),
        ("MyOwnOp", False),
    ],
)
def test_which_ops_write_variables(op, writes):
    assert kinds.writes_variable(op) == writes


@pytest.mark.parametrize(
    ("op", "effect"),
    [
        ("MapDataset", None),
        ("CacheDatasetV2", "writes files"),
        ("ExperimentalCSVDataset", "reads files"),
        ("DataServiceDatasetV4", "opens connections"),
        ("ShardedFilename", None),
    ],
)
def test_the_most_specific_record_decides_an_effect(op, effect):
    assert hazards.side_effect(NodeDef(op=op)) == effect


def test_loading_the_records_does_not_import_numpy():
    code = "import sys, protosurgeon.ops.kinds; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
