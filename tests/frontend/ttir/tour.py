"""The source of the .ttir files here. `python tour.py custom|generic` prints one, with the Triton that is installed.

The custom form has been through Triton's passes, as it is in Triton's cache. The generic one has been through none.
"""

import re
import sys

import triton
import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from triton.language.extra import libdevice


@triton.jit
def halved_if_odd(value, step):
    if step % 2 == 0:
        return value
    return value * 0.5


@triton.jit
def recurrence(decay, state, next_decay, next_state):
    return decay * next_decay, state * next_decay + next_state


@triton.jit
def tour(x, keep, y, best, total, rows, n, scale):
    row = tl.program_id(0)
    if row >= rows:
        return
    i = tl.arange(0, 16)
    inside = i < n
    v = tl.load(x + row * n + i, inside, float("-inf"), eviction_policy="evict_last")
    tl.store(best + row, tl.argmax(v, 0))
    v = tl.where(tl.load(keep + i, inside, False), libdevice.tanh(v) * scale, 0.0)
    for step in range(n, 0, -4):
        v = halved_if_odd(v, step // 4)
    _, v = tl.associative_scan((tl.full([16], 0.5, tl.float32), v), 0, recurrence)
    lower = (i[:, None] >= i[None, :]).to(tl.float32)
    v = tl.sum(tl.dot(lower, v[:, None] * tl.trans(lower), input_precision="ieee"), 1)
    bits = 0
    left = n
    while left > 0:
        left >>= 1
        bits += 1
    tl.atomic_add(total, bits)
    tl.store(y + row * n + i, v, inside)


def main(form):
    target = GPUTarget("cuda", 90, 32)
    backend = CUDABackend(target)
    options = backend.parse_options({"sanitize_overflow": False})
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    types = ["*fp32", "*i1", "*fp32", "*i32", "*i32", "i32", "i32", "fp32"]
    source = ASTSource(tour, dict(zip(tour.arg_names, types, strict=True)))
    module = source.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    if form == "generic":
        module.set_attr("generic", ir.builder(context).get_unit_attr())  # what does not verify prints in that form
    else:
        manager = ir.pass_manager(context)
        for add in (passes.common.add_inliner, passes.common.add_cse, passes.common.add_symbol_dce):
            add(manager)
        manager.run(module, *([] if triton.__version__.startswith("3.5") else ["tour"]))
    print(f"// Written by `tour.py {form}`, with Triton {triton.__version__}.")
    print(re.sub(r'"[^"]*?(/triton/language/\w+\.py|tour\.py)"', r'"\1"', module.str()), end="")


if __name__ == "__main__":
    main(sys.argv[1])
