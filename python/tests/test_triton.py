"""The back end for Triton: arguments, launches, tuning, and what Ascend adds. The importer has tests of its own."""

import inspect

import pytest

import kernwright as kw
import kernwright.triton

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.cuda.libdevice import expm1  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

both = pytest.mark.usefixtures("_on_both_backends")


@pytest.fixture(autouse=True)
def _activated(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    kernwright.triton.activate()


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"test_triton.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


@triton.jit
def copy(x, out, n, shift, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at + shift, mask=at < n)
    tl.store(out + at, values, mask=at < n)


def launch_copy(x, out, n, shift=0):
    return copy[(triton.cdiv(n, 16),)](x, out, n, shift, BLOCK=16)


@both
@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int16", "uint32", "int64", "float8_e4m3fn", "bfloat16", "float16", "float32", "float64"]
)
def test_a_pointer_is_a_place_in_a_storage(name):
    whole = (torch.arange(60) % 7).to(getattr(torch, name))
    out = torch.zeros(50).to(whole.dtype)
    launch_copy(whole[20:25], out[3:], 40, -11)
    assert out.double().tolist() == [0] * 3 + whole[9:49].double().tolist() + [0] * 7


@both
def test_an_access_outside_the_storage_names_the_line_the_program_and_the_offset():
    with pytest.raises(kw.Error) as raised:
        launch_copy(torch.zeros(40), torch.zeros(41), 41)
    for part in line_of(copy, "tl.load"), "program (2, 0, 0)", "40":
        assert part in str(raised.value)


def test_an_empty_tensor_and_an_empty_grid():
    launch_copy(torch.empty(0), torch.empty(0), 0)
    copy[(2,)](torch.empty(0), torch.empty(0), 0, 0, BLOCK=16)
    with pytest.raises(kw.Error, match=line_of(copy, "tl.load")):
        launch_copy(torch.empty(0), torch.zeros(2), 2)
    with pytest.raises(kw.Error, match="cannot have -1 programs"):
        copy[(-1,)](torch.ones(2), torch.zeros(2), 2, 0, BLOCK=16)


def test_wrappers_of_tensors():
    class Shifted:
        def __init__(self, tensor):
            self.dtype, self.untyped_storage = tensor.dtype, tensor.untyped_storage
            self.data_ptr = lambda: tensor.data_ptr() + 8

    x, out = torch.arange(8.0), torch.zeros(8, dtype=torch.int32)
    launch_copy(Shifted(x), triton.reinterpret(out, tl.float32), 6)
    assert out.view(torch.float32).tolist() == [2, 3, 4, 5, 6, 7, 0, 0]
    bare = Shifted(x)
    del bare.untyped_storage
    with pytest.raises(kw.Error, match=r"`x`: a .*Shifted does not say which memory it may reach"):
        launch_copy(bare, x, 2)


def test_tensors_without_memory_here_are_refused():
    with pytest.raises(kw.Error, match="`x`: it is on the device meta"):
        launch_copy(torch.ones(4, device="meta"), torch.ones(4), 4)
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(kw.Error, match=line_of(copy, "tl.load")):
        launch_copy(freed, torch.ones(4), 4)


@triton.jit
def store_numbers(pointers, absent, flag, small, large, huge, real, precise: tl.float64, nested):
    integers, reals = pointers
    tl.static_assert(absent is None)
    tl.store(integers, flag)
    tl.store(integers + 1, small)
    tl.store(integers + 2, large)
    tl.store(integers + 3, huge >> 60)
    tl.store(integers + 4, nested[0] + nested[1][0] * nested[1][1])
    tl.store(reals, real)
    tl.store(reals + 1, precise)


@both
def test_numbers_and_tuples():
    integers, reals = torch.zeros(5, dtype=torch.int64), torch.zeros(2, dtype=torch.float64)
    store_numbers[(1,)]((integers, reals), None, True, -5, -(2**40), 2**64 - 1, 0.1, 0.1, (1, (6, 7)))
    assert integers.tolist() == [1, -5, -(2**40), 15, 43]
    assert reals.tolist() == [torch.tensor(0.1).item(), 0.1]


@triton.jit
def transpose(source, out, m, n):
    result = tl.make_tensor_descriptor(out, [n, m], [m, 1], [8, 8])
    row, column = tl.program_id(0) * 8, tl.program_id(1) * 8
    result.store([column, row], source.load([row, column]).T)


@both
def test_descriptors():
    x, out = torch.randn(20, 12), torch.zeros(12, 20)
    transpose[3, 2](TensorDescriptor.from_tensor(x, [8, 8]), out, 20, 12)
    assert torch.equal(out, x.T)


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        launch_copy(x, out := torch.empty_like(x), len(x))
        return out

    @staticmethod
    def backward(context, gradient):
        return Copy.forward(context, gradient)


def test_autograd_knows_of_launches():
    x, weights = torch.ones(20, requires_grad=True), torch.arange(20.0)
    (Copy.apply(x) * weights).sum().backward()
    assert torch.equal(x.grad, weights)

    loss = (x * weights).sum()
    launch_copy(torch.ones(20), weights, 20)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    launch_copy(x, out := torch.empty(20), 20)
    with pytest.raises(RuntimeError, match="copy has no gradient"):
        out.sum().backward()


def test_launches_are_recorded():
    x, out = torch.zeros(30)[5:], torch.zeros(30)[2:]
    recording = kw.record(lambda: launch_copy(x, out, 20))
    x += 3
    recording.replay()
    assert out.tolist() == [3] * 20 + [0] * 8


def test_hooks_see_a_launch(monkeypatch):
    names = []
    for chain in triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook:
        monkeypatch.setattr(chain, "calls", [lambda metadata: names.append(metadata.get()["name"])])
    launch_copy(torch.ones(4), torch.ones(4), 4)
    assert names == ["copy", "copy"]


@triton.jit
def count(total, rounds, EVEN: tl.constexpr, WORK: tl.constexpr):
    tl.static_assert(WORK > 0)
    x = tl.zeros((256,), tl.float32)
    for _ in range(WORK * rounds):
        x = tl.exp(-x)
    tl.store(total, tl.load(total) + 1 + EVEN + (tl.sum(x) < 0))


def tuned_count():
    configs = [triton.Config({"WORK": work}, num_warps=warps) for work in (0, 500, 1) for warps in (1, 2, 4)]
    heuristics = triton.heuristics({"EVEN": lambda arguments: arguments["rounds"] % 2 == 0})
    return triton.autotune(configs, key=["rounds"], restore_value=["total"])(heuristics(count))


def test_configurations_that_differ_in_gpu_options_share_code_and_timing():
    kernel, total = tuned_count(), torch.zeros(1)
    kernel[(1,)](total, 10)
    assert total.item() == 2
    assert kernel.best_config.kwargs == {"WORK": 1}
    first = {tuple(times) for times in kernel.configs_timings.values()}
    assert len(first) == 3
    kernel[(1,)](total, 20)
    assert len(first & {tuple(times) for times in kernel.configs_timings.values()}) == 1  # the one that cannot compile
    assert len({count[(1,)](total, 2, True, 1, num_warps=warps, multibuffer=True).function for warps in (1, 8)}) == 1


def test_the_interpreter_times_nothing(contexts):
    kw.set_default_context(contexts["interp"])
    kernel, total = tuned_count(), torch.zeros(1)
    kernel[(1,)](total, 3)
    assert (total.item(), kernel.best_config.kwargs) == (1, {"WORK": 500})


def test_do_bench():
    total = torch.zeros(1)
    short, long = (
        triton.testing.do_bench(lambda n=n: count[(1,)](total, n, False, 1), 1, 10, return_mode="min")
        for n in (2, 50_000)
    )
    assert 0 < 10 * short < long < 1000


@triton.jit
def apply(x, out, FUNCTION: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(out + at, FUNCTION(tl.load(x + at)))


@triton.jit
def known_functions(x):
    return libdevice.fast_tanhf(x) + libdevice.pow(x, 1.5) + expm1(x) + libdevice.isnan(x)


@triton.jit
def unknown_function(x):
    return libdevice.j1(x)


@both
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 2e-2)])
def test_libdevice(dtype, tolerance):
    x, out = torch.rand(16).to(dtype), torch.zeros(16, dtype=dtype)
    apply[(1,)](x, out, known_functions)
    torch.testing.assert_close(out, x.tanh() + x**1.5 + x.expm1(), rtol=tolerance, atol=0)
    for _ in range(2):
        with pytest.raises(kw.Error, match=f"{line_of(unknown_function, 'j1')}.*j1"):
            apply[(1,)](x, out, unknown_function)


@triton.jit
def check_and_print(x):
    value = tl.load(x + tl.program_id(0))
    tl.device_assert(value >= 0, "it is negative")
    tl.device_print("value", value)


@both
def test_assertions_and_printing(capfd):
    x = torch.tensor([4321, -1], dtype=torch.int32)
    check_and_print[(2,)](x)  # as on a GPU, only debugging turns assertions on
    assert "4321" in "".join(capfd.readouterr())
    with pytest.raises(kw.Error, match=f"(?s){line_of(check_and_print, 'device_assert')}.*it is negative"):
        check_and_print[(2,)](x, debug=True)


def test_the_interpreter_knows_what_was_never_written(contexts):
    kw.set_default_context(contexts["interp"])
    kernwright.triton.activate()
    x, total = torch.empty(2), torch.zeros(1)
    x[0] = 5
    count[(1,)](x, 0, False, 1)
    assert x[0] == 6
    for fresh in x[1:], torch.empty_like(total), total.new_empty(1), torch.empty_strided([1], [1]):
        with pytest.raises(kw.Error, match="never written"):
            count[(1,)](fresh, 0, False, 1)


@triton.jit
def ascend_style(x, out, bytes_out, row):
    rows, columns = tl.arange(0, 5)[:, None], tl.arange(0, 12)[None, :]
    tile = tl.load(x + rows * 12 + columns, care_padding=False)
    tl.compile_hint(tile, "dot_pad_only_k")
    part = tl.extract_slice(tile, (row, 1), (2, 3), (1, 2))
    for i in tl.parallel(0, 2, bind_sub_block=True):
        tile = tl.insert_slice(tile, part, (i, 6 * i), (2, 3), (3, 1))
    tile += tl.get_element(tile, (row, 11)) + tl.sum(tile, 1, keep_dims=True)
    tl.store(out + rows * 12 + columns, tile)
    tl.store(bytes_out + rows * 12 + columns, tile.to(tl.int8, overflow_mode="saturate"))


@both
def test_ascends_extensions():
    x = torch.arange(60, dtype=torch.int32).reshape(5, 12) - 25
    out, bytes_out = torch.zeros_like(x), torch.zeros_like(x, dtype=torch.int8)
    ascend_style[(1,)](x, out, bytes_out, 2, multibuffer=True)
    expected = x.clone()
    expected[0::3, :3] = expected[1::3, 6:9] = x[2:4, 1:7:2]
    expected += expected[2, 11] + expected.sum(1, keepdim=True)
    assert torch.equal(out, expected)
    assert torch.equal(bytes_out, expected.clamp(-128, 127).char())


@triton.jit
def narrow_functions(x):
    return tl.sigmoid(x) + x.sqrt() + tl.math.log(x + 1)


def test_ascends_functions_take_narrow_floats():
    x, out = torch.rand(16).bfloat16(), torch.zeros(16).bfloat16()
    apply[(1,)](x, out, narrow_functions)
    torch.testing.assert_close(out, x.sigmoid() + x.sqrt() + (x + 1).log(), rtol=2e-2, atol=0)


@triton.jit
def shuffle(x, order, out):
    at = tl.arange(0, 16)
    tl.store(out + at, tl.load(x + tl.load(order + at)))


def test_explain_says_which_accesses_are_gathers():
    x, order, out = torch.randn(16), torch.randperm(16), torch.zeros(16)
    assert line_of(shuffle, "order + at") in kernwright.triton.explain(shuffle[(1,)](x, order, out))
    assert torch.equal(out, x[order])
    assert "gather" not in kernwright.triton.explain(launch_copy(x, out, 16))
