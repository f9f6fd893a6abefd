"""Two fused kernels beside Halide, and operators beside ONNX Runtime. All are float32, since its CPU kernels are."""

import argparse
import functools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from bench.command import roofs
from bench.compiler import fused_kernels
from bench.records import Record, add_option
from kernwright import ops

Array = NDArray[np.generic]
Run = Callable[..., Array]
WIDTH, ROUNDS = 7168, 3
ROTATED_BYTES = 192 << 20
random = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    inputs: list[Array]
    ours: Run
    peers: dict[str, Run]
    flops: float = 0


def normal(*shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def into(function: Callable[..., object], shape: tuple[int, ...]) -> Run:
    out = np.empty(shape, np.float32)

    def run(*inputs: Array) -> Array:
        function(*inputs, out)
        return out

    return run


def beside_halide(tokens: int) -> Iterator[Case]:
    vocabulary = 32000
    norm = [normal(tokens, WIDTH), normal(tokens, WIDTH), normal(tokens, WIDTH), normal(WIDTH)]
    loss = [normal(tokens, vocabulary), random.integers(0, vocabulary, tokens, np.int32)]
    for name, inputs, shape in (("gated_layer_norm", norm, (tokens, WIDTH)), ("cross_entropy", loss, (tokens,))):
        build = getattr(fused_kernels, f"halide_{name}")
        peers = {f"Halide, {lanes} lanes": into(build(inputs[0].shape[1], lanes), shape) for lanes in (16, 32, 64)}
        yield Case(f"{name}, {tokens} tokens", inputs, into(getattr(fused_kernels, name), shape), peers)


def onnx_node(op: str, inputs: list[Array], constants: list[Array], results: int = 1, **attributes: object) -> Run:
    """Constants follow the inputs, and ONNX Runtime may prepack them."""
    make = onnx.helper
    names = [f"x{i}" for i in range(len(inputs) + len(constants))]
    graph = make.make_graph(
        [make.make_node(op, names, [f"y{i}" for i in range(results)], **attributes)],
        op,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(names, inputs, strict=False)
        ],
        [make.make_empty_tensor_value_info("y0")],
        [onnx.numpy_helper.from_array(x, name) for name, x in zip(names[len(inputs) :], constants, strict=True)],
    )
    opsets = [make.make_opsetid("", 23), make.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(
        make.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), options
    )
    return lambda *given: session.run(None, dict(zip(names, given, strict=False)))[0]


def beside_onnx_runtime(t: int) -> Iterator[Case]:
    def case(name: str, inputs: list[Array], ours: Run, peer: Callable[..., Run], flops: float = 0) -> Case:
        return Case(f"{name}, {t} tokens", inputs, ours, {"ONNX Runtime": peer(inputs=inputs)}, flops)

    def node(op: str, *constants: Array, **attributes: object) -> Callable[..., Run]:
        return functools.partial(onnx_node, op, constants=list(constants), **attributes)  # type: ignore[arg-type]

    x, y, gamma, weight, last = normal(t, WIDTH), normal(t, WIDTH), normal(WIDTH), normal(1536, WIDTH), np.array([1])
    for name, op in {"add": "Add", "mul": "Mul", "real_div": "Div", "less": "Less"}.items():
        yield case(name, [x, y], getattr(ops, name), node(op))
    yield case("neg", [x], ops.neg, node("Neg"))
    yield case("log", [np.abs(x) + 1], ops.log, node("Log"))
    yield case("softmax", [x], lambda x: ops.softmax(x, axes=1), node("Softmax"))
    yield case("cumsum", [x], lambda x: ops.cumsum(x, axis=1), node("CumSum", np.array(1)))
    yield case("reduce_sum", [x], lambda x: ops.reduce_sum(x, axes=1), node("ReduceSum", last))
    yield case("argmax", [x], lambda x: ops.argmax(x, axis=1), node("ArgMax", axis=1))
    ascending = node("TopK", np.array([WIDTH]), results=2, largest=0)
    yield case("sort", [x], lambda x: ops.sort(x)[0], ascending)
    yield case("transpose", [x], lambda x: ops.transpose(x, perm=(1, 0)), node("Transpose"))
    yield case("concat", [x, y], lambda *both: ops.concat(list(both), concat_dim=1), node("Concat", axis=1))
    yield case("gather", [x, random.permutation(t)], ops.gather, node("Gather"))
    yield case("rms_norm", [x], lambda x: ops.rms_norm(x, gamma)[0], node("RMSNormalization", gamma, epsilon=1e-6))
    skip_norm = node("SkipSimplifiedLayerNormalization", gamma, epsilon=1e-6, domain="com.microsoft")
    yield case("add_rms_norm", [x[None], y[None]], lambda x, y: ops.add_rms_norm(x, y, gamma)[0], skip_norm)
    yield case("linear", [x], lambda x: ops.linear(x, weight), node("Gemm", weight, transB=1), 2 * t * weight.size)
    a, b = normal(128, t, 128), normal(128, 128, 512)
    yield case("batch_matmul", [a, b], ops.batch_matmul, node("MatMul"), 2 * a.size * 512)
    heads = [normal(1, 64, t, 128), normal(1, 8, 2048, 128), normal(1, 8, 2048, 128)]
    attention = functools.partial(
        ops.fused_attention, input_layout="BNSD", num_heads=64, num_key_value_heads=8, scale=128**-0.5
    )
    yield case("fused_attention", heads, attention, node("Attention"), 4 * heads[0].size * 2048)


def measure(suite: str, case: Case) -> Record:
    def result_of(side: Callable[..., Any]) -> Any:  # noqa: ANN401
        return np.nan_to_num(side(*case.inputs).astype(np.float64).ravel(), posinf=0, neginf=0)  # a divisor may be 0

    ours = result_of(case.ours)
    for name, peer in case.peers.items():
        if not np.linalg.norm(result_of(peer) - ours) <= 1e-4 * np.linalg.norm(ours):
            raise AssertionError(f"{case.name}: {name} differs from Kernwright")
    traffic = sum(x.nbytes for x in case.inputs) + case.ours(*case.inputs).nbytes
    sets = [[x.copy() for x in case.inputs] for _ in range(1 if traffic < 2 << 20 else -(-ROTATED_BYTES // traffic))]
    runs = {"ours": case.ours, **case.peers}
    best = dict.fromkeys(runs, np.inf)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(0.05)  # each side's threads spin for a while after their work
            deadline = time.perf_counter() + 0.1
            while (start := time.perf_counter()) < deadline:
                for inputs in sets:
                    run(*inputs)
                best[name] = min(best[name], (time.perf_counter() - start) / len(sets))
    peak, bandwidth = roofs("float32")
    return Record(suite, case.name, best.pop("ours"), best, max(case.flops / peak, traffic / bandwidth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_option(parser)
    arguments = parser.parse_args()
    for suite, cases in {"beside Halide": beside_halide, "beside ONNX Runtime": beside_onnx_runtime}.items():
        for case in (case for tokens in (4, 1024) for case in cases(tokens)):
            record = measure(suite, case)
            record.keep(arguments.records)
            print(
                f"{case.name}: {record.ours * 1e6:.1f} us, {record.ratio:.2f} times {record.fastest_peer}", flush=True
            )


if __name__ == "__main__":
    main()
