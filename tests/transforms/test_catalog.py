import pytest
from support import TESTDATA, cli, graph_def_of, ops_of

import protosurgeon as ps
from protosurgeon.transforms import syntax

A = TESTDATA / "a.pb"


def test_what_the_syntax_takes():
    parsed = syntax.parse(' a\n b( k=v k="1, 2:3",other=/cpu:0 ) c()')
    assert [invocation.name for invocation in parsed] == ["a", "b", "c"]
    assert parsed[0].arguments == parsed[2].arguments == []
    arguments = [(argument.key, argument.value) for argument in parsed[1].arguments]
    assert arguments == [("k", "v"), ("k", "1, 2:3"), ("other", "/cpu:0")]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (
            "remove_device fold_constant",
            r"Did you mean 'fold_constants'.* remove_device >>>fold_constant",
        ),
        ("remove_nodes(opp=Identity)", r"no parameter 'opp'.*remove_nodes\( >>>opp"),
        ("remove_nodes(op=Identity", r"closing bracket.*>>>\(the end\)"),
        ("remove_nodes(op=Identity fold_constants", r"closing bracket before it"),
        ('set_device(device="cpu)', "closing quote"),
        ("remove_nodes", "needs 'op'"),
        ("round_weights(num_steps=many)", "such as 256"),
        ("quantize_nodes", "retired.*litert"),
        ("sparsify_gather", "retired"),
        ("remove_attribute(attribute_name=T)", "would be broken"),
        ("rename_node(old_node_name=gone, new_node_name=x)", "rename_node failed"),
    ],
)
def test_mistakes_show_the_spot(recipe, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.transform(A, recipe)


def test_ignore_errors_keeps_the_graph_from_before():
    result = ps.transform(A, "rename_node(old_node_name=gone, new_node_name=x, ignore_errors=true)")
    assert graph_def_of(result) == graph_def_of(A)
    assert "Skipped rename_node" in " ".join(result.notes)


def test_our_own_passes_stand_beside_them():
    assert graph_def_of(ps.transform(A, "optimize")) == graph_def_of(ps.optimize(A))
    assert all(ps.list_transforms().values())


def test_a_plugin_adds_rules_and_functions(tmp_path):
    plugin = tmp_path / "my_rules.py"
    plugin.write_text('''
import protosurgeon as ps

@ps.rule(ps.op.Relu6("x"))
def clip(x):
    """Spells Relu6 out."""
    return ps.op.Minimum(ps.op.Relu(x), 6)

def rename_output(model, to="scores"):
    model.graph["logits"].name = to
''')
    assert "Spells Relu6 out." in cli("transform", "--list", "--plugin", plugin).stdout
    result = ps.transform(A, "clip rename_output(to=out)", plugin=plugin)
    assert "Minimum" in ops_of(result)
    assert result.outputs == {"out": "out"}
    assert "clip" not in ps.list_transforms()
