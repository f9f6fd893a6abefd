"""What drive.py times, the most telling first. Each is an operator, and then settings as --set takes them."""

import runpy
from collections.abc import Iterator
from pathlib import Path

MEMORY_BOUND = "add swiglu softmax cast transpose concat cumsum reduce_sum"
BY_ROWS = "rms_norm add_rms_norm add_rms_norm_dynamic_quant dynamic_quant"
# A token is much work for these, or their examples have no room for more.
WITH_FEWER = "argmax top_p sample delta_rule attention compress indexer paged_cache_load mla_ rope_cache gate_branches"


def headline_cases(*, is_small: bool) -> Iterator[str]:
    tokens, width, side = (4, 256, 64) if is_small else (16384, 7168, 8192)
    yield "add shape=1x256"  # the cost of a call
    yield f"linear t={side} n={side} k={side}"
    small = "batch=2 length=512 topk=4 heads=16 d=32 r=16 dtype=float16"
    yield f"selected_attention {small if is_small else 'batch=64'}"
    yield f"fused_attention {'queries=16 num_heads=2 num_key_value_heads=1' if is_small else 'queries=4096 keys=4096'}"
    yield f"linear t=4 n={side // 2} k={width}"
    yield from (f"{name} t={tokens} d={width}" for name in BY_ROWS.split())
    yield from (f"{name} shape={tokens}x{width}" for name in MEMORY_BOUND.split())


def library_cases(*, is_small: bool) -> Iterator[str]:
    """Those of the CPU's benchmark, with enough tokens to outgrow a GPU's cache."""
    all_cases = runpy.run_path(str(Path(__file__).parents[2] / "ops/library_cases.py"))["all_cases"]
    few, many = (4, 4) if is_small else (1024, 4096)
    for (name, with_few), (_, with_many) in zip(all_cases(few), all_cases(many), strict=True):
        yield f"{name} {with_few if any(word in name for word in WITH_FEWER.split()) else with_many}"


GROUPS = {"headline": headline_cases, "library": library_cases}
