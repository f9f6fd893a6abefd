"""A Triton kernel, unchanged, on the CPU. It needs `pip install 'kernwright[triton]'`.

The kernel is written as for a GPU, with pointers, masks and an autotuner. One call makes Kernwright the back end. The
second half shows the mistake that a GPU lets pass: a mask that was forgotten.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
# ruff: noqa: ANN001, ANN201

import torch
import triton
import triton.language as tl
from beside import check_and_time

import kernwright as kw
import kernwright.triton

kernwright.triton.activate()


# A CPU has no warps, so these six configurations are compiled and timed as two.
@triton.autotune([triton.Config({"ROWS": rows}, num_warps=warps) for rows in (1, 4) for warps in (2, 4, 8)], key=["n"])
@triton.jit
def rms_norm(x, weight, out, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    # The compiler sees that these offsets are a rectangle, and that the mask only cuts its edges. So this is a plain
    # load of a tile, and nothing is computed for the lanes that are masked off.
    at, inside = rows * n + columns, (rows < m) & (columns < n)
    values = tl.load(x + at, mask=inside, other=0.0)
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / n + 1e-6)
    tl.store(out + at, values * scale * tl.load(weight + columns, mask=columns < n), mask=inside)


@triton.jit
def double(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at))


def main() -> None:
    m, n = 4093, 3000
    x, weight, out = torch.randn(m, n), torch.randn(n), torch.empty(m, n)

    def ours() -> torch.Tensor:
        rms_norm[lambda meta: (triton.cdiv(m, meta["ROWS"]),)](x, weight, out, m, n, COLUMNS=triton.next_power_of_2(n))
        return out

    def theirs() -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, [n], weight, 1e-6)

    check_and_time(f"RMSNorm in Triton, {m} x {n}", ours, {"rms_norm": theirs}, 1e-5)

    try:
        double[(4,)](torch.ones(1000), BLOCK=256)  # on a GPU this overwrites 24 elements of some other tensor
    except kw.Error as error:
        print(error)
    else:
        raise AssertionError("the stray access was not caught")


if __name__ == "__main__":
    main()
