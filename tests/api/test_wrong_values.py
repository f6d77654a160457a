"""A wrong value is refused, even where the verb would have had no use for it."""

import numpy as np
import pytest
from support import TESTDATA, normal, parse, saved_module, tf

import protosurgeon as ps

A = TESTDATA / "a.pb"
B = TESTDATA / "b.pb"
BROKEN = parse('node { name: "image" op: "NoOp" input: "^gone" }')


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.convert(A, format="pbtext"), "no format 'pbtext'. Did you mean 'pbtxt'"),
        (lambda: ps.merge([A, B], combine="summ"), "way to combine 'summ'. Did you mean 'sum'"),
        (lambda: ps.optimize(A, quantize="int9"), "way to quantize 'int9'. Did you mean 'int8'"),
        (lambda: ps.optimize(A, layout="nchw"), "no layout 'nchw'. Did you mean 'nhwc'"),
        (lambda: ps.export(A, target="onx"), "no target 'onx'. Did you mean 'onnx'"),
        (lambda: ps.check(BROKEN, target="onx"), "no target 'onx'"),
    ],
)
def test_a_wrong_choice_gets_near_matches(call, message):
    with pytest.raises(ps.NotFoundError, match=message):
        call()


WRONG_NAMES = [
    {"inputs": "imag"},
    {"outputs": "imag"},
    {"set": {"imag": 0}},
    {"input_shape": ["imag=1,8,8,3"]},
]


@pytest.mark.parametrize("model", [A, BROKEN], ids=["sound", "broken"])
@pytest.mark.parametrize("options", WRONG_NAMES, ids=str)
def test_check_refuses_a_wrong_name_without_a_target(model, options):
    with pytest.raises(ps.NotFoundError, match="Did you mean 'image'"):
        ps.check(model, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "logits:3"}, "no tensor 'logits:3'"),
        ({"set": "image=maybe"}, "cannot be set to maybe"),
        ({"set": {"logits": 0}}, "is not an input"),
        ({"input_shape": "image=1x2"}, "is not a shape"),
        ({"input_shape": "image"}, "--input-shape cannot use"),
        ({"target_ops": "missing.txt"}, "missing.txt"),
    ],
)
def test_check_refuses_a_wrong_value_without_a_target(options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.check(A, **options)


def test_check_takes_right_values_and_leaves_the_model_as_it_is():
    model = ps.load(A)
    assert ps.check(model, inputs="conv/Conv2D", outputs="logits") == []
    assert ps.check(model, input_shape={"image": [1, 8, 8, 3]}) == []
    assert not ps.diff(model, A)
    assert [fault.kind for fault in ps.check(BROKEN, outputs="image")] == ["dangling input"]


NOT_VERIFYING = {
    "extract": lambda **options: ps.extract(A, **options),
    "merge": lambda **options: ps.merge([A, B], share="image", **options),
    "ensemble": lambda **options: ps.ensemble([A, B], **options),
    "export": lambda **options: ps.export(A, target="tf1.15", verify=False, **options),
}
each_verb = pytest.mark.parametrize("verb", NOT_VERIFYING.values(), ids=NOT_VERIFYING)


@each_verb
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeds": "missing.npz"}, "missing.npz"),
        ({"feeds": {"imag": 0}}, "no input 'imag'"),
        ({"batch_size": 0}, "--batch-size must be at least 1"),
        ({"batch_size": 1.5}, "--batch-size takes a whole number"),
        ({"seed": -1}, "--seed must be at least 0"),
        ({"atol": float("nan")}, "--atol takes a finite number"),
        ({"rtol": -1}, "--rtol must be at least 0"),
        ({"force": "no"}, "--force takes True or False"),
    ],
)
def test_wrong_values_are_refused_though_nothing_is_verified_or_written(verb, options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        verb(**options)


@each_verb
def test_right_values_need_no_verification(verb):
    result = verb(feeds={"image": normal(2, 8, 8, 3)}, seed=np.int64(3), atol=0)
    assert result.verification is None


def test_verify_refuses_a_shape_that_is_none():
    with pytest.raises(ps.SurgeryError, match="is not a shape"):
        ps.verify(A, A, input_shape="logits=1x2")


def test_a_name_needs_an_output():
    with pytest.raises(ps.SurgeryError, match="Give --output too"):
        ps.unfreeze(A, name="weights")


@pytest.mark.parametrize("options", [{"signature": "predict"}, {"tags": "train"}], ids=str)
@pytest.mark.parametrize("verb", [ps.load, ps.inspect, ps.check, ps.extract])
def test_a_bare_graph_has_neither_signatures_nor_tags(verb, options):
    with pytest.raises(ps.SurgeryError, match="Leave it out"):
        verb(A, **options)


def test_a_signature_for_all_models_need_fit_only_some(tmp_path):
    saved_module(tmp_path / "saved", lambda x: -x, tf.TensorSpec([2], name="x"))
    ps.merge({"first": tmp_path / "saved", "second": A}, output=tmp_path / "m.meta")
    key = "first/serving_default"
    merged = ps.merge({"a": tmp_path / "m.meta", "b": A}, signature=key, tags="serve")
    assert list(merged.inputs) == ["a/x", "b/image"]
