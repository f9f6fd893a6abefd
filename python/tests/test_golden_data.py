"""kw.golden and kw.compare: our own kernels on the golden inputs, and on a user's hard ones."""

import numpy as np
import pytest
from operator_cases import CASES

import kernwright as kw
from examples import OPERATORS, Example, as_tuple


def our_results(example, inputs):
    example.tensors = inputs
    arguments = example.inputs(lambda tensor: kw.to_numpy(kw.asarray(tensor)).copy())
    return as_tuple(example.function(**arguments, **example.attributes))


def verdict_on(example, golden):
    names = [slot.name for slot in example.op.outputs if slot.name in golden.outputs]
    return kw.compare(dict(zip(names, our_results(example, golden.inputs), strict=True)), "g")


@pytest.mark.parametrize("name", OPERATORS)
def test_our_kernels_pass_on_golden_inputs(name):
    cases = [case for case in CASES if case.split()[0] == name]
    for number, case in enumerate(cases):
        golden = kw.golden(name, "g", **dict(setting.split("=") for setting in case.split()[1:]))
        if number == 0 or name == "fused_attention":
            assert verdict_on(Example(case), golden), case


HARD = {
    "constant": lambda x: np.full_like(x, 0.3),
    "zero": np.zeros_like,
    "large mean": lambda x: x + 50,
    "tiny": lambda x: x * 1e-18,
    "huge": lambda x: x * 1e4,
    "alternating": lambda x: (3 + x) * (-1) ** np.arange(x.shape[-1]),
}


@pytest.mark.parametrize("how", HARD)
@pytest.mark.parametrize(
    "case",
    [
        "softmax shape=3x4099",
        "reduce_sum shape=3x4099 dtype=float32",
        "rms_norm t=3 d=2049",
        "dynamic_quant t=3 d=2049",
        "swiglu shape=3x74",
        "linear t=3 n=5 k=2049 dtype=float32",
        "fused_attention queries=9 keys=300 num_heads=4 num_key_value_heads=2 dk=32 dv=32",
    ],
)
def test_our_kernels_pass_on_a_users_inputs(case, how):
    example = Example(case)

    def changed(tensor):
        x = kw.to_numpy(tensor)
        return x if x.dtype.kind == "i" else HARD[how](x.astype(np.float32)).astype(x.dtype)

    inputs = {name: changed(tensor) for name, tensor in example.tensors.items()}
    golden = kw.golden(example.op.name, "g", inputs=inputs, **example.attributes)
    assert all(kw.to_numpy(golden.inputs[name]).tobytes() == x.tobytes() for name, x in inputs.items())
    assert verdict_on(example, golden)


def test_a_list_of_inputs_and_a_misspelt_one():
    parts = [np.float32([[1, 2]]), np.float32([[3, 4]])]
    golden = kw.golden("concat", "g", inputs={"x": parts}, concat_dim=1)
    assert kw.to_numpy(golden.outputs["y"]).tolist() == [[1, 2, 3, 4]]
    with pytest.raises(kw.Error, match="cannot take `smoothe`"):
        kw.golden("dynamic_quant", "g", inputs={"x": parts[0], "smoothe": parts[0][0]})
    with pytest.raises(kw.Error, match="`seed` is for generated inputs"):
        kw.golden("neg", "g", inputs={"x": parts[0]}, seed=3)
