import numpy as np
import pytest
from support import imported, parse, run, tf

import protosurgeon as ps
from protosurgeon.graph import tensor_protos
from protosurgeon.runtime.schemas import TensorProto

FLOATS = [
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "float8_e5m2",
    "float8_e4m3fn",
    "complex64",
    "complex128",
]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMERIC = [*FLOATS, *INTEGERS, "qint8", "quint8", "qint16", "quint16", "qint32"]


def random_bits(dtype, shape):
    """Every bit pattern is fair, NaNs with payloads too."""
    storage = ps.DType.of(dtype).numpy
    bits = np.random.default_rng(0).bytes(storage.itemsize * int(np.prod(shape)))
    return np.frombuffer(bits, storage).reshape(shape)


def constant(tensor):
    attr = f"attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }}"
    return ps.load(parse(f"node {{ name: 'c' op: 'Const' {attr} }}"))


@pytest.mark.parametrize("shape", [(), (1,), (40, 50), (0, 3)])
@pytest.mark.parametrize("dtype", NUMERIC)
def test_tensorflow_and_we_read_the_same_bits(dtype, shape):
    value = random_bits(dtype, shape)
    model = ps.Model(ps.Graph())
    node = model.graph.constant(value, dtype, name="c")
    assert node.value.tobytes() == value.tobytes()
    assert node.value.shape == shape
    assert node.output.dtype == dtype
    assert imported(model).get_tensor_by_name("c:0").dtype == tf.as_dtype(ps.DType.of(dtype).enum)
    assert np.asarray(run(model, "c")).tobytes() == value.tobytes()


@pytest.mark.parametrize(
    "listed",
    [
        "dtype: DT_FLOAT float_val: [1.5, -0.0]",
        "dtype: DT_DOUBLE double_val: [0.1, 3]",
        "dtype: DT_HALF half_val: [15360, 49152]",
        "dtype: DT_BFLOAT16 half_val: [16256, 49152]",
        "dtype: DT_COMPLEX64 scomplex_val: [1, 2, 3, 4]",
        "dtype: DT_COMPLEX128 dcomplex_val: [1, 2, 3, 4]",
        "dtype: DT_INT8 int_val: [-3, 7]",
        "dtype: DT_QUINT8 int_val: [200, 7]",
        "dtype: DT_UINT16 int_val: [65535, 7]",
        "dtype: DT_INT64 int64_val: [-9007199254740993, 7]",
        "dtype: DT_UINT64 uint64_val: [18446744073709551615]",
        "dtype: DT_BOOL bool_val: [false, true]",
        "dtype: DT_FLOAT",
    ],
)
def test_a_short_list_is_padded_as_tensorflow_pads_it(listed):
    model = constant(f"{listed} tensor_shape {{ dim {{ size: 2 }} dim {{ size: 3 }} }}")
    node = model.graph["c"]
    node.attrs["dtype"] = node.proto.attr["value"].tensor.dtype
    assert node.value.shape == (2, 3)
    assert node.value.tobytes() == run(model, "c").tobytes()


def test_a_signaling_nan_in_a_value_list_keeps_its_bits():
    bits = (0x7F800001).to_bytes(4, "little")
    assert (
        tensor_protos.decode(TensorProto.FromString(b"\x08\x01\x2a\x04" + bits)).tobytes() == bits
    )


def test_strings_keep_every_byte():
    model = ps.Model(ps.Graph())
    node = model.graph.constant([[b"a\0", "é"], [b"", b"\xff"]], name="c")
    assert (
        node.value.tolist() == run(model, "c").tolist() == [[b"a\0", "é".encode()], [b"", b"\xff"]]
    )


def test_strings_padded_and_packed():
    shape = "dtype: DT_STRING tensor_shape { dim { size: 3 } }"
    assert constant(f"{shape} string_val: ['a', 'b']").graph["c"].value.tolist() == [
        b"a",
        b"b",
        b"b",
    ]
    assert constant(shape).graph["c"].value.tolist() == [b""] * 3
    packed = constant(rf"{shape} tensor_content: '\002\000\202\001ab{'c' * 130}'")
    assert packed.graph["c"].value.tolist() == [b"ab", b"", b"c" * 130]


def test_python_numbers_are_32_bits_wide_and_never_truncated():
    graph = ps.Graph()
    dtypes = [
        graph.constant(value).output.dtype for value in (1.0, [1], 2**40, True, "s", np.float64(1))
    ]
    assert dtypes == ["float32", "int32", "int64", "bool", "string", "float64"]
    for value, dtype in ((1.5, "int32"), (300, "uint8"), ("1", "float32")):
        with pytest.raises(ps.SurgeryError):
            graph.constant(value, dtype)


def test_a_constant_is_decoded_only_when_asked_for_and_never_to_a_terabyte():
    model = constant("dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } float_val: 1")
    assert ps.inspect(model).weights.parameters == 10**12
    with pytest.raises(ps.SurgeryError, match=r"'c'.*2 GiB"):
        _ = model.graph["c"].value


def test_content_of_the_wrong_length_is_refused():
    model = constant("dtype: DT_FLOAT tensor_shape { dim { size: 2 } } tensor_content: 'abcd'")
    with pytest.raises(ps.SurgeryError, match="holds 1 values"):
        _ = model.graph["c"].value
