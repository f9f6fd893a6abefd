"""Scans, sampling, convolutions and other parts of recent models, written the natural way."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import kernwright as kw
from bench.compiler.natural_case import Formulation, NaturalCase, normal

VOCABULARY = 131072
BF16 = torch.bfloat16


@kw.kernel
def selective_scan(x: kw.In, dt: kw.In, a: kw.In, b: kw.In, c: kw.In, y: kw.Out) -> None:
    """Mamba's. `x` is [time, channel], and each channel has 16 states."""
    for channels in kw.tiles(x.shape[1], 64):
        state = kw.zeros((channels, a.shape[1]))
        for t in range(x.shape[0]):
            step = dt[t, channels][:, None]
            state = kw.exp(step * a[channels]) * state + step * x[t, channels][:, None] * b[t]
            y[t, channels] = (state * c[t]).sum(axis=1)


def scan_step(state: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    state = torch.addcmul((dt[:, None] * a).exp() * state, (dt * x)[:, None], b)
    return state, state @ c


def torch_selective_scan(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, step: Formulation = scan_step
) -> Tensor:
    state, y = torch.zeros_like(a), torch.empty_like(x)
    for t in range(len(x)):
        state, y[t] = step(state, x[t], dt[t], a, b[t], c[t])
    return y


@kw.kernel
def min_gru(gate: kw.In, candidate: kw.In, h: kw.Out) -> None:
    """The tensors are [batch, time, channel]."""
    for batch in range(gate.shape[0]):
        for channels in kw.tiles(gate.shape[2], 256):
            state = kw.zeros((channels,))
            for t in range(gate.shape[1]):
                state += kw.sigmoid(gate[batch, t, channels]) * (candidate[batch, t, channels] - state)
                h[batch, t, channels] = state


def torch_min_gru(gate: Tensor, candidate: Tensor) -> Tensor:
    h, z = torch.empty_like(gate), gate.sigmoid()
    state = torch.zeros_like(gate[:, 0])
    for t in range(gate.shape[1]):
        state = torch.lerp(state, candidate[:, t], z[:, t], out=h[:, t])
    return h


def min_gru_in_steps(compile_it: Callable[[Formulation], Formulation]) -> Formulation:
    @compile_it
    def steps(state: Tensor, gate: Tensor, candidate: Tensor) -> Tensor:
        states = [state := torch.lerp(state, candidate[:, t], gate[:, t].sigmoid()) for t in range(gate.shape[1])]
        return torch.stack(states, 1)

    def run(gate: Tensor, candidate: Tensor) -> Tensor:
        parts = [torch.zeros_like(gate[:, :16])]
        for pair in zip(gate.split(16, 1), candidate.split(16, 1), strict=True):
            parts.append(steps(parts[-1][:, -1], *pair))
        return torch.cat(parts[1:], 1)

    return run


@kw.kernel
def advantages(rewards: kw.In, values: kw.In, goes_on: kw.In, result: kw.Out) -> None:
    """Generalised advantage estimation: a discounted sum from the end of each row."""
    for rows in kw.tiles(rewards.shape[0], 4):
        errors = rewards[rows] + 0.99 * goes_on[rows] * values[rows, 1:] - values[rows, :-1]
        decays = 0.94 * goes_on[rows]
        result[rows] = kw.scan(lambda x, y: (x[0] * y[0], x[1] * y[0] + y[1]), (decays, errors), 1, reverse=True)[1]


def torch_advantages(rewards: Tensor, values: Tensor, goes_on: Tensor) -> Tensor:
    errors, decays = rewards + 0.99 * goes_on * values[:, 1:] - values[:, :-1], 0.94 * goes_on
    for level in range((rewards.shape[1] - 1).bit_length()):
        shifted = [functional.pad(each[:, 1 << level :], (0, 1 << level)) for each in (errors, decays)]
        errors, decays = torch.addcmul(errors, decays, shifted[0]), decays * shifted[1]
    return errors


def advantages_by_step(rewards: Tensor, values: Tensor, goes_on: Tensor) -> Tensor:
    errors = (rewards + 0.99 * goes_on * values[:, 1:] - values[:, :-1]).T.contiguous()
    decays = (0.94 * goes_on).T.contiguous()
    for t in reversed(range(len(errors) - 1)):
        errors[t].addcmul_(decays[t], errors[t + 1])
    return errors.T


@kw.kernel
def delta_rule_step(state: kw.InOut, q: kw.In, k: kw.In, v: kw.In, decay: kw.In, beta: kw.In, y: kw.Out) -> None:
    """One token of Gated DeltaNet. Each head's state is [key channel, value channel]."""
    for head in range(state.shape[0]):
        key = k[head][:, None]
        decayed = state[head] * decay[head]
        updated = decayed + key * ((v[head] - (decayed * key).sum(axis=0)) * beta[head])
        state[head] = updated
        y[head] = (updated * q[head][:, None]).sum(axis=0)


def torch_delta_rule_step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    state.mul_(decay[:, None, None])
    state.addcmul_(k[:, :, None], (v[:, None] - k[:, None] @ state) * beta[:, None, None])
    return (q[:, None] @ state)[:, 0]


def delta_rule_inputs() -> list[Tensor]:
    q, k, v = (functional.normalize(normal(512, 128)) for _ in range(3))
    return [normal(512, 128, 128), q, k, v, 1 - torch.rand(512) / 100, torch.rand(512)]


@kw.kernel
def gumbel_sample(logits: kw.In, uniform: kw.In, tokens: kw.Out) -> None:
    for i in range(logits.shape[0]):
        tokens[i] = (logits[i] * 2 - kw.log(-kw.log(uniform[i]))).argmax()


def torch_gumbel_sample(logits: Tensor, uniform: Tensor) -> Tensor:
    return uniform.log().neg_().log_().neg_().add_(logits, alpha=2).argmax(1)


@kw.kernel
def min_p_filter(logits: kw.In, probabilities: kw.Out) -> None:
    for i in range(logits.shape[0]):
        weights = kw.exp(logits[i] - logits[i].max())
        kept = kw.where(weights >= 0.05, weights, 0)
        probabilities[i] = kept / kept.sum()


def torch_min_p_filter(logits: Tensor) -> Tensor:
    kept = functional.threshold_((logits - logits.amax(1, keepdim=True)).exp_(), 0.05, 0)
    return kept.div_(kept.sum(1, keepdim=True))


@kw.kernel
def route_to_experts(logits: kw.In, weights: kw.Out, experts: kw.Out) -> None:
    for rows in kw.tiles(logits.shape[0], 16):
        best, chosen = kw.top_k(logits[rows], 2)
        shares = kw.exp(best - best[:, :1])
        weights[rows], experts[rows] = shares / shares.sum(axis=1, keepdims=True), chosen.astype(kw.int64)


def torch_route_to_experts(logits: Tensor) -> tuple[Tensor, Tensor]:
    best, chosen = logits.topk(2)
    return best.softmax(1), chosen


@kw.kernel
def causal_conv1d(x: kw.In, taps: kw.In, y: kw.Out) -> None:
    """`x` is [channel, time]."""
    for channel in range(x.shape[0]):
        for span in kw.tiles(x.shape[1], 1024):
            total = kw.zeros((1024,))
            for tap in kw.unroll(4):
                total += x.load_padded((channel, span.start + tap - 3), (1024,)) * taps[channel, tap]
            y[channel, span] = (total * kw.sigmoid(total))[: span.length]


def torch_causal_conv1d(x: Tensor, taps: Tensor) -> Tensor:
    padded = functional.pad(x, (3, 0))
    total = x * taps[:, 3:]
    for tap in range(3):
        total.addcmul_(padded[:, tap : tap - 3], taps[:, tap, None])
    return functional.silu(total)


def native_causal_conv1d(x: Tensor, taps: Tensor) -> Tensor:
    return functional.silu(functional.conv1d(x[None], taps[:, None], padding=3, groups=len(x))[0, :, :-3])


@kw.kernel
def depthwise_conv2d(x: kw.In, taps: kw.In, y: kw.Out) -> None:
    """3 by 3 with a ReLU, on [batch, row, column, channel]."""
    for batch in range(y.shape[0]):
        for row in range(y.shape[1]):
            for columns in kw.tiles(y.shape[2], 8):
                total = kw.zeros((columns, y.shape[3]))
                for i in kw.unroll(3):
                    for j in kw.unroll(3):
                        total += x[batch, row + i, columns + j] * taps[i, j]
                y[batch, row, columns] = kw.maximum(total, 0)


def torch_depthwise_conv2d(x: Tensor, taps: Tensor) -> Tensor:
    weight = taps.permute(2, 0, 1)[:, None]
    return functional.conv2d(x.permute(0, 3, 1, 2), weight, groups=x.shape[3]).relu_().permute(0, 2, 3, 1)


@kw.kernel
def max_pool2d(x: kw.In, y: kw.Out) -> None:
    """2 by 2, on [plane, row, column]."""
    for plane in range(x.shape[0]):
        pairs = kw.maximum(x[plane, 0::2], x[plane, 1::2])
        y[plane] = kw.maximum(pairs[:, 0::2], pairs[:, 1::2])


def torch_max_pool2d(x: Tensor) -> Tensor:
    pairs = torch.maximum(x[:, 0::2], x[:, 1::2])
    return torch.maximum(pairs[..., 0::2], pairs[..., 1::2])


@kw.kernel
def sinkhorn(logits: kw.In, mixing: kw.Out) -> None:
    """Makes each token's 4 by 4 matrix doubly stochastic, as manifold-constrained hyper-connections do."""
    for tokens in kw.tiles(logits.shape[0], 64):
        m = kw.exp(logits[tokens])
        for _ in range(20):
            m = m / m.sum(axis=2, keepdims=True)
            m = m / m.sum(axis=1, keepdims=True)
        mixing[tokens] = m


def torch_sinkhorn(logits: Tensor) -> Tensor:
    m = logits.permute(1, 2, 0).contiguous().exp()  # several times as fast with the tokens innermost
    for _ in range(20):
        m = m / m.sum(1, keepdim=True)
        m = m / m.sum(0, keepdim=True)
    return m.permute(2, 0, 1).contiguous()


@kw.kernel
def dequantise_nf4(codes: kw.In, scales: kw.In, codebook: kw.In, weights: kw.Out) -> None:
    """Each row is a block of 64 weights, two to a byte."""
    for rows in kw.tiles(codes.shape[0], 64):
        pairs = kw.stack([codes[rows] >> 4, codes[rows] & 15], axis=-1).reshape(64, -1)
        weights[rows] = (codebook[pairs] * scales[rows]).astype(weights.dtype)


def torch_dequantise_nf4(codes: Tensor, scales: Tensor, codebook: Tensor) -> Tensor:
    pairs = torch.stack([codes >> 4, codes & 15], -1).flatten().int()
    return (codebook.index_select(0, pairs).view(len(codes), -1) * scales).to(BF16)


def dequantise_by_byte(codes: Tensor, scales: Tensor, codebook: Tensor) -> Tensor:
    both = torch.cartesian_prod(codebook, codebook).view(torch.int64)[:, 0]
    return both.index_select(0, codes.flatten().int()).view(torch.float32).view(len(codes), -1).mul_(scales).to(BF16)


@kw.kernel
def interleaved_rope(x: kw.In, cos: kw.In, sin: kw.In, y: kw.Out) -> None:
    """GPT-J's form, on [token, head, channel]."""
    for token in range(x.shape[0]):
        even, odd = x[token, :, 0::2].astype(kw.float32), x[token, :, 1::2].astype(kw.float32)
        y[token, :, 0::2] = (even * cos[token] - odd * sin[token]).astype(y.dtype)
        y[token, :, 1::2] = (even * sin[token] + odd * cos[token]).astype(y.dtype)


def torch_interleaved_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd, cos, sin = x[..., 0::2].float(), x[..., 1::2].float(), cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2).to(x.dtype)


def complex_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    turned = x.float().view(torch.complex64).mul_(torch.complex(cos, sin)[:, None])
    return turned.view(torch.float32).to(x.dtype)


CASES = [
    NaturalCase(
        selective_scan,
        lambda: [normal(256, 2048), torch.rand(256, 2048), -torch.rand(2048, 16), normal(256, 16), normal(256, 16)],
        torch_selective_scan,
        compiled=lambda compile_it: partial(torch_selective_scan, step=compile_it(scan_step)),
    ),
    NaturalCase(
        min_gru, lambda: [normal(8, 512, 1024), normal(8, 512, 1024)], torch_min_gru, compiled=min_gru_in_steps
    ),
    NaturalCase(
        advantages,
        lambda: [normal(1024, 1024), normal(1024, 1025), (torch.rand(1024, 1024) > 0.01).float()],
        torch_advantages,
        {"by step": advantages_by_step},
    ),
    NaturalCase(delta_rule_step, delta_rule_inputs, torch_delta_rule_step),
    NaturalCase(gumbel_sample, lambda: [normal(32, VOCABULARY), torch.rand(32, VOCABULARY)], torch_gumbel_sample),
    NaturalCase(min_p_filter, lambda: [normal(32, VOCABULARY)], torch_min_p_filter),
    NaturalCase(route_to_experts, lambda: [normal(16384, 64)], torch_route_to_experts),
    NaturalCase(
        causal_conv1d,
        lambda: [normal(2048, 2048), normal(2048, 4)],
        torch_causal_conv1d,
        {"native": native_causal_conv1d},
    ),
    NaturalCase(depthwise_conv2d, lambda: [normal(8, 58, 58, 128), normal(3, 3, 128)], torch_depthwise_conv2d),
    NaturalCase(
        max_pool2d,
        lambda: [normal(512, 112, 112)],
        torch_max_pool2d,
        {"native": partial(functional.max_pool2d, kernel_size=2)},
    ),
    NaturalCase(sinkhorn, lambda: [normal(16384, 4, 4)], torch_sinkhorn),
    NaturalCase(
        dequantise_nf4,
        lambda: [torch.randint(256, (131072, 32), dtype=torch.uint8), torch.rand(131072, 1), normal(16)],
        torch_dequantise_nf4,
        {"by byte": dequantise_by_byte},
    ),
    NaturalCase(
        interleaved_rope,
        lambda: [normal(2048, 32, 128, dtype=BF16), normal(2048, 64), normal(2048, 64)],
        torch_interleaved_rope,
        {"complex": complex_rope},
    ),
]
