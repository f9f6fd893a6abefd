"""Optimisers, losses and backward passes, written the natural way."""

import math

import torch
from torch import Tensor
from torch.nn import functional

import kernwright as kw
from bench.compiler.natural_case import NaturalCase, normal

PARAMETERS, TOKENS, WIDTH, VOCABULARY = 1 << 22, 2048, 2048, 32000
RATE, DECAY, EPSILON = 1e-3, 0.1, 1e-6
BF16 = torch.bfloat16


@kw.kernel
def adamw(weight: kw.InOut, grad: kw.In, mean: kw.InOut, square: kw.InOut) -> None:
    for span in kw.tiles(weight.shape[0], 4096):
        m = 0.9 * mean[span] + 0.1 * grad[span]
        v = 0.99 * square[span] + 0.01 * grad[span] ** 2
        step = (m / 0.1) / (kw.sqrt(v / 0.01) + EPSILON)
        mean[span], square[span], weight[span] = m, v, weight[span] * (1 - RATE * DECAY) - RATE * step


def torch_adamw(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
    mean.lerp_(grad, 0.1)
    square.mul_(0.99).addcmul_(grad, grad, value=0.01)
    weight.mul_(1 - RATE * DECAY).addcdiv_(mean, (square / 0.01).sqrt_().add_(EPSILON), value=-RATE / 0.1)


def fused_adamw(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
    torch.ops.aten._fused_adamw_(
        *([each] for each in (weight, grad, mean, square)), [], [torch.ones(())],
        lr=RATE, beta1=0.9, beta2=0.99, weight_decay=DECAY, eps=EPSILON, amsgrad=False, maximize=False,
    )  # fmt: skip


@kw.kernel
def lion(weight: kw.InOut, grad: kw.In, mean: kw.InOut) -> None:
    for span in kw.tiles(weight.shape[0], 4096):
        g, m = grad[span].copy(), mean[span].copy()
        weight[span] = weight[span] * (1 - RATE * DECAY) - RATE * kw.where(0.5 * m + 0.5 * g > 0, 1.0, -1.0)
        mean[span] = 0.99 * m + 0.01 * g


def torch_lion(weight: Tensor, grad: Tensor, mean: Tensor) -> None:
    weight.mul_(1 - RATE * DECAY).add_((mean + grad).sign_(), alpha=-RATE)
    mean.lerp_(grad, 0.01)


@kw.kernel
def adafactor(grad: kw.In, update: kw.Out) -> None:
    row_sums, column_sums = kw.local((grad.shape[0],)), kw.zeros((grad.shape[1],))
    for rows in kw.tiles(grad.shape[0], 8):
        squares = grad[rows] ** 2 + EPSILON
        row_sums[rows] = squares.sum(axis=1)
        column_sums += squares.sum(axis=0)
    column_scales = kw.rsqrt(column_sums / column_sums.sum())
    for rows in kw.tiles(grad.shape[0], 8):
        update[rows] = grad[rows] * kw.rsqrt(row_sums[rows])[:, None] * column_scales


def torch_adafactor(grad: Tensor) -> Tensor:
    squares = grad.square().add_(EPSILON)
    column_sums = squares.sum(0)
    return (grad * squares.sum(1, keepdim=True).rsqrt()).mul_((column_sums / column_sums.sum()).rsqrt())


@kw.kernel
def clip_by_norm(grad: kw.In, clipped: kw.Out) -> None:
    total = kw.zeros(())
    for span in kw.tiles(grad.shape[0], 4096):
        total += (grad[span] ** 2).sum()
    scale = kw.minimum(1 / (kw.sqrt(total) + EPSILON), 1)
    for span in kw.tiles(grad.shape[0], 4096):
        clipped[span] = grad[span] * scale


def torch_clip_by_norm(grad: Tensor) -> Tensor:
    return grad * (1 / (grad.dot(grad).sqrt() + EPSILON)).clamp(max=1)


@kw.kernel
def rms_norm_backward(dy: kw.In, x: kw.In, gamma: kw.In, dx: kw.Out, dgamma: kw.Out) -> None:
    total = kw.zeros((x.shape[1],))
    for rows in kw.tiles(x.shape[0], 4):
        values, upstream = x[rows].astype(kw.float32), dy[rows].astype(kw.float32)
        scale = kw.rsqrt((values * values).mean(axis=1, keepdims=True) + EPSILON)
        normed, weighted = values * scale, upstream * gamma[:]
        dx[rows] = (scale * (weighted - normed * (weighted * normed).mean(axis=1, keepdims=True))).astype(dx.dtype)
        total += (upstream * normed).sum(axis=0)
    dgamma[:] = total


def torch_rms_norm_backward(dy: Tensor, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    values, upstream = x.float(), dy.float()
    scale = (values.square().mean(1, keepdim=True) + EPSILON).rsqrt()
    normed, weighted = values * scale, upstream * gamma
    dx = scale * (weighted - normed * (weighted * normed).mean(1, keepdim=True))
    return dx.to(x.dtype), (upstream * normed).sum(0)


@kw.kernel
def layer_norm_backward(
    dy: kw.In, x: kw.In, mean: kw.In, scale: kw.In, gamma: kw.In, dx: kw.Out, dgamma: kw.Out, dbeta: kw.Out
) -> None:
    gamma_total, beta_total = kw.zeros((x.shape[1],)), kw.zeros((x.shape[1],))
    for rows in kw.tiles(x.shape[0], 4):
        normed, weighted = (x[rows] - mean[rows]) * scale[rows], dy[rows] * gamma[:]
        along = (weighted * normed).mean(axis=1, keepdims=True)
        dx[rows] = scale[rows] * (weighted - weighted.mean(axis=1, keepdims=True) - normed * along)
        gamma_total += (dy[rows] * normed).sum(axis=0)
        beta_total += dy[rows].sum(axis=0)
    dgamma[:], dbeta[:] = gamma_total, beta_total


def torch_layer_norm_backward(dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    normed, weighted = (x - mean) * scale, dy * gamma
    dx = scale * (weighted - weighted.mean(1, keepdim=True) - normed * (weighted * normed).mean(1, keepdim=True))
    return dx, (dy * normed).sum(0), dy.sum(0)


def native_layer_norm_backward(dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    return tuple(torch.ops.aten.native_layer_norm_backward(dy, x, [WIDTH], mean, scale, gamma, gamma, [True] * 3))


def layer_norm_inputs() -> list[Tensor]:
    x = normal(TOKENS, WIDTH)
    return [normal(TOKENS, WIDTH), x, x.mean(1, keepdim=True), x.var(1, keepdim=True).rsqrt(), normal(WIDTH)]


@kw.kernel
def cross_entropy_with_gradient(logits: kw.In, targets: kw.In, gradient: kw.Out, loss: kw.Out) -> None:
    for i in range(logits.shape[0]):
        shifted = logits[i] - logits[i].max()
        weights = kw.exp(shifted)
        total = weights.sum()
        gradient[i] = weights / total - (kw.arange(logits.shape[1]) == targets[i]).astype(kw.float32)
        loss[i] = kw.log(total) - shifted[targets[i]]


def torch_cross_entropy_with_gradient(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    gradient, places = logits.softmax(1), targets[:, None]
    chosen = gradient.gather(1, places)
    return gradient.scatter_(1, places, chosen - 1), -chosen[:, 0].log()


@kw.kernel
def distillation_loss(student: kw.In, teacher: kw.In, loss: kw.Out) -> None:
    def log_softmax(logits: kw.Tile) -> kw.Tile:
        shifted = (logits - logits.max()) * 0.5
        return shifted - kw.log(kw.exp(shifted).sum())

    total = kw.zeros(())
    for i in range(student.shape[0]):
        target = log_softmax(teacher[i])
        total += (kw.exp(target) * (target - log_softmax(student[i]))).sum()
    loss[0] = total / student.shape[0]


def torch_distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    logs = [(logits * 0.5).log_softmax(1) for logits in (student, teacher)]
    return functional.kl_div(logs[0], logs[1], reduction="batchmean", log_target=True)[None]


@kw.kernel
def swiglu_backward(dy: kw.In, gate: kw.In, up: kw.In, dgate: kw.Out, dup: kw.Out) -> None:
    for rows in kw.tiles(dy.shape[0], 4):
        upstream, g, u = (each[rows].astype(kw.float32) for each in (dy, gate, up))
        s = kw.sigmoid(g)
        dgate[rows] = (upstream * u * s * (1 + g * (1 - s))).astype(dgate.dtype)
        dup[rows] = (upstream * g * s).astype(dup.dtype)


def torch_swiglu_backward(dy: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.silu_backward(dy * up, gate), dy * functional.silu(gate)


@kw.kernel
def bias_gelu_backward(dy: kw.In, x: kw.In, bias: kw.In, dx: kw.Out, dbias: kw.Out) -> None:
    total = kw.zeros((x.shape[1],))
    for rows in kw.tiles(x.shape[0], 4):
        z = x[rows] + bias[:]
        slope = 0.5 * (1 + kw.erf(z * math.sqrt(0.5))) + z * kw.exp(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi))
        gradient = dy[rows] * slope
        dx[rows] = gradient
        total += gradient.sum(axis=0)
    dbias[:] = total


def torch_bias_gelu_backward(dy: Tensor, x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    dx = torch.ops.aten.gelu_backward(dy, x + bias)
    return dx, dx.sum(0)


@kw.kernel
def embedding_backward(dy: kw.In, tokens: kw.In, dtable: kw.Out) -> None:
    dtable.fill(0)
    for span in kw.tiles(tokens.shape[0], 16):
        dtable.update(tokens[span], dy[span])


def torch_embedding_backward(dy: Tensor, tokens: Tensor) -> Tensor:
    return torch.zeros(4096, dy.shape[1]).index_add_(0, tokens, dy)


def native_embedding_backward(dy: Tensor, tokens: Tensor) -> Tensor:
    result: Tensor = torch.ops.aten.embedding_dense_backward(dy, tokens, 4096, -1, False)
    return result


HEADS, POSITIONS, HEAD = 8, 1024, 64


@kw.kernel
def attention_backward(
    dy: kw.In, q: kw.In, k: kw.In, v: kw.In, y: kw.In, lse: kw.In, dq: kw.Out, dk: kw.Out, dv: kw.Out
) -> None:
    scale = 1 / math.sqrt(HEAD)
    for head in range(q.shape[0]):
        for queries in kw.tiles(q.shape[1], 128):
            dq[head, queries] = kw.zeros((queries, q.shape[2]))
        for keys in kw.tiles(k.shape[1], 128):
            key_total, value_total = kw.zeros((keys, k.shape[2])), kw.zeros((keys, v.shape[2]))
            for queries in kw.tiles(q.shape[1], 128):
                upstream = dy[head, queries]
                p = kw.exp(q[head, queries] @ k[head, keys].T * scale - lse[head, queries][:, None])
                along = (upstream * y[head, queries]).sum(axis=1, keepdims=True)
                ds = p * (upstream @ v[head, keys].T - along) * scale
                value_total += p.T @ upstream
                key_total += ds.T @ q[head, queries]
                dq[head, queries] = dq[head, queries] + ds @ k[head, keys]
            dk[head, keys], dv[head, keys] = key_total, value_total


def torch_attention_backward(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
    p = (q @ k.mT * HEAD**-0.5 - lse[..., None]).exp()
    ds = p * (dy @ v.mT - (dy * y).sum(-1, keepdim=True)) * HEAD**-0.5
    return ds @ k, ds.mT @ q, p.mT @ dy


def flash_attention_backward(*tensors: Tensor) -> tuple[Tensor, ...]:
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return tuple(each[0] for each in backward(*(each[None] for each in tensors), 0.0, False))


def attention_inputs() -> list[Tensor]:
    dy, q, k, v = (normal(HEADS, POSITIONS, HEAD) for _ in range(4))
    scores = q @ k.mT * HEAD**-0.5
    return [dy, q, k, v, scores.softmax(-1) @ v, scores.logsumexp(-1)]


CASES = [
    NaturalCase(
        adamw,
        lambda: [normal(PARAMETERS), normal(PARAMETERS), normal(PARAMETERS), normal(PARAMETERS).square()],
        torch_adamw,
        {"fused": fused_adamw},
    ),
    NaturalCase(lion, lambda: [normal(PARAMETERS) for _ in range(3)], torch_lion),
    NaturalCase(adafactor, lambda: [normal(TOKENS, WIDTH)], torch_adafactor),
    NaturalCase(clip_by_norm, lambda: [normal(2 * PARAMETERS)], torch_clip_by_norm),
    NaturalCase(
        rms_norm_backward,
        lambda: [normal(TOKENS, WIDTH, dtype=BF16), normal(TOKENS, WIDTH, dtype=BF16), normal(WIDTH)],
        torch_rms_norm_backward,
    ),
    NaturalCase(
        layer_norm_backward, layer_norm_inputs, torch_layer_norm_backward, {"native": native_layer_norm_backward}
    ),
    NaturalCase(
        cross_entropy_with_gradient,
        lambda: [normal(256, VOCABULARY), torch.randint(VOCABULARY, [256])],
        torch_cross_entropy_with_gradient,
    ),
    NaturalCase(distillation_loss, lambda: [normal(128, VOCABULARY), normal(128, VOCABULARY)], torch_distillation_loss),
    NaturalCase(swiglu_backward, lambda: [normal(1024, 5632, dtype=BF16) for _ in range(3)], torch_swiglu_backward),
    NaturalCase(
        bias_gelu_backward,
        lambda: [normal(TOKENS, WIDTH), normal(TOKENS, WIDTH), normal(WIDTH)],
        torch_bias_gelu_backward,
    ),
    NaturalCase(
        embedding_backward,
        lambda: [normal(8192, 1024), torch.randint(4096, [8192])],
        torch_embedding_backward,
        {"native": native_embedding_backward},
    ),
    NaturalCase(
        attention_backward,
        attention_inputs,
        torch_attention_backward,
        {"flash": flash_attention_backward},
        flops=10 * HEADS * POSITIONS**2 * HEAD,
    ),
]
