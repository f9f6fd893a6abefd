"""Beside PyTorch, Triton and Numba. scripts/check-install provides them."""

import importlib.util
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import kernwright as kw

torch = pytest.importorskip("torch", reason="PyTorch is not installed; scripts/check-install runs these")


@kw.kernel
def scale(x: kw.In, y: kw.Out, factor: float = 2.0):
    for span in kw.tiles(x.shape[0], 16):
        y[span] = x[span].astype(kw.float32) * factor


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int16, torch.float8_e4m3fn])
def test_strided_tensors_are_used_where_they_are(dtype):
    x = (torch.arange(120).view(10, 12) % 7).to(dtype)
    whole = torch.zeros(12, 8)
    scale(x[2::2].T, whole[:, 1::2])
    assert torch.equal(whole[:, 1::2], x[2::2].T.float() * 2)
    assert not whole[:, ::2].any()
    assert torch.equal(kw.cast(x.float(), dtype).float(), x.float())


def test_operators_give_tensors():
    a, b = torch.randn(2, 33, 33).bfloat16()
    product = kw.ops.matmul(a, b.T, out_dtype=torch.float32)
    torch.testing.assert_close(product, a.float() @ b.float().T)


def test_asarray_keeps_memory_that_its_source_lets_go():
    weight = torch.full((1024,), 3.0)
    tensor = kw.asarray(weight)
    weight.data = torch.zeros(1)
    litter = [torch.full((1024,), 7.0) for _ in range(100)]
    assert (kw.to_numpy(tensor) == 3).all()
    assert all((each == 7).all() for each in litter)


def test_autograd_learns_of_a_write():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    scale(weight, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(kw.Error, match="requires a gradient"):
        scale(saved, weight)
    with torch.no_grad():
        scale(saved, weight)
    with torch.inference_mode():
        scale(saved, torch.empty(3))
    assert weight.tolist() == [4, 4, 4]


def test_tensors_without_plain_memory_are_refused():
    y = torch.zeros(2)
    with pytest.raises(kw.Error, match="`x`: it is on the device meta"):
        scale(torch.empty(2, device="meta"), y)
    with pytest.raises(kw.Error, match="resolve_neg"):
        scale(torch.ones(2, dtype=torch.complex64).conj().imag, y)


def test_custom_operators_work_inside_torch_compile():
    functional = kw.torch_op("test::scale", scale, outputs=lambda x, factor: torch.empty_like(x))
    mutating = kw.torch_op("test::scale_into", scale)
    torch.library.opcheck(functional, (torch.randn(5, 3), 3.0))
    torch.library.opcheck(mutating, (torch.randn(5, 3), torch.zeros(5, 3)))

    @torch.compile(fullgraph=True, dynamic=True)
    def model(x):
        y = torch.empty_like(x)
        mutating(functional(x.sin(), factor=3.0), y)
        return y + torch.ops.test.scale(x)

    for rows in (7, 40):
        x = torch.randn(rows, 5)
        torch.testing.assert_close(model(x), x.sin() * 6 + x * 2)


def run_script(text):
    Path("script.py").write_text(text)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=200)


KERNEL = """
import kernwright as kw

@kw.kernel
def double(x, y):
    for span in kw.tiles(x.shape[0], 4096):
        y[span] = x[span] * 2

def check_kernwright():
    import numpy
    y = numpy.zeros(1 << 20, "float32")
    double(y + 1, y)
    assert (y == 2).all()
check_kernwright()
"""
USES = {
    "kernwright": KERNEL,
    "torch": "import torch\nassert (torch.ones(300, 300) @ torch.ones(300, 300)).sum() == 300**3\n",
    # Both hold an LLVM of their own.
    "triton": "import triton\nfrom triton._C.libtriton import llvm\nllvm.init_targets()\nllvm.context()\n",
    "numba": "import numba\nassert numba.njit(lambda n: n + 1)(1) == 2\n",
}


@pytest.mark.parametrize("order", list(itertools.permutations(USES)), ids="-".join)
def test_any_order_of_imports(order):
    for module in ("triton", "numba"):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    run_script(
        "".join(USES[name] for name in order) + "double = double.with_options(cache=False)\ncheck_kernwright()\n"
    )


@pytest.mark.parametrize("parent_launches", [True, False])
def test_a_forked_data_loader_worker(parent_launches):
    run_script(f"""
import torch
torch.ones(1 << 22).exp().sum()  # starts OpenMP's threads
{KERNEL if parent_launches else ""}

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        import kernwright as kw
        x = torch.full((256, 256), float(i))
        return kw.ops.matmul(x, x, threads={2 if parent_launches else 0})[0, 0]

loader = torch.utils.data.DataLoader(Data(), batch_size=4, num_workers=2, multiprocessing_context="fork")
assert next(iter(loader)).tolist() == [0, 256, 1024, 2304]
{"check_kernwright()" if parent_launches else ""}
""")


def test_a_kernel_may_call_a_module_and_read_its_attributes():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.gain = torch.nn.Linear(3, 2), torch.tensor(2.0)

        def forward(self, tile):
            return tile * self.gain.item() + self.layer.weight.shape[1]

    module, x = Scale(), torch.ones(2)

    @kw.kernel
    def apply(x):
        x[:] = module(x[:])

    apply(x)
    module.gain += 1
    apply(x)
    assert x.tolist() == [18, 18]
    module.register_forward_hook(lambda *_: 0)
    with pytest.raises(kw.Error, match="cannot call `Scale`"):
        apply(x)
