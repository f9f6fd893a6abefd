"""What drive.py times, the most telling first. Each is an operator, and then settings as --set takes them."""

from collections.abc import Iterator

MEMORY_BOUND = "add swiglu softmax cast transpose concat cumsum reduce_sum"
BY_ROWS = "rms_norm add_rms_norm add_rms_norm_dynamic_quant dynamic_quant"


def timed_cases(*, is_small: bool) -> Iterator[str]:
    tokens, width, side = (4, 256, 64) if is_small else (16384, 7168, 8192)
    yield "add shape=1x256"  # the cost of a call
    yield f"linear t={side} n={side} k={side}"
    small = "batch=2 length=512 topk=4 heads=16 d=32 r=16 dtype=float16"
    yield f"selected_attention {small if is_small else 'batch=64'}"
    yield f"fused_attention {'queries=16 num_heads=2 num_key_value_heads=1' if is_small else 'queries=4096'}"
    yield f"linear t=4 n={side // 2} k={width}"
    yield from (f"{name} t={tokens} d={width}" for name in BY_ROWS.split())
    yield from (f"{name} shape={tokens}x{width}" for name in MEMORY_BOUND.split())
