"""PyTorch cannot see into a launch. Whichever way a tensor comes in, it is told the truth or the call is refused."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import kernwright as kw

torch = pytest.importorskip("torch", reason="PyTorch is not installed; scripts/check-install runs these")


@kw.kernel
def negate(x: kw.In, y: kw.Out):
    for span in kw.tiles(x.shape[0], 16):
        y[span] = -x[span]


@kw.kernel
def negate_first(items, y: kw.Out):
    y[:4, :4] = -items[0][:4, :4]


def written_by(launch):
    def function(x):
        y = torch.zeros(4, 4)
        launch(x, y)
        return y

    return function


def into_a_view(x):
    whole = torch.zeros(4, 8)
    negate(x, whole[:, ::2])
    return whole[:, ::2]


def through_a_tensor_of_ours(x):
    ours = kw.asarray(np.zeros((4, 4), np.float32))
    turned = ours.T
    negate(x, turned)
    return kw.ops.add(torch.zeros(4, 4), ours.T)


def replayed(x):
    with torch.no_grad():
        step = kw.record(lambda: kw.ops.neg(x))
    step.replay()
    return step.result


# Each gives -x, for a 4 x 4 tensor.
WAYS = {
    "operator": kw.ops.neg,
    "named result": written_by(lambda x, y: kw.ops.neg(x, y=y)),
    "list of an operator": lambda x: kw.ops.neg(kw.ops.concat([x[:1], x[1:]], concat_dim=0)),
    "kernel": written_by(negate),
    "list of a kernel": written_by(lambda x, y: negate_first([x], y)),
    "view": into_a_view,
    "asarray": written_by(lambda x, y: negate(kw.asarray(x), kw.asarray(y))),
    "retyped": written_by(lambda x, y: negate(kw.asarray(kw.asarray(x), kw.float32), y)),
    "ours": through_a_tensor_of_ours,
    "cast": lambda x: -kw.cast(x, kw.float16).float(),
    "to_nd": lambda x: -kw.to_nd(x),
    "to_nz": lambda x: kw.ops.matmul(-torch.eye(4), kw.to_nz(x)),
    "prepack": lambda x: -kw.prepack(x),
    "replay": replayed,
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def values():
    return torch.arange(16.0).view(4, 4)


@every_way
def test_backward_raises_where_a_gradient_would_be_missing(way):
    x = torch.nn.Parameter(values())
    y = way(x)
    assert torch.equal(y, -values())
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.autograd.grad((y + x).sum(), x)
    for off in (torch.no_grad, torch.inference_mode):
        with off():
            assert not way(x).requires_grad
    (way(x.detach()) * x).sum().backward()
    assert torch.equal(x.grad, -values())


def test_a_function_of_the_user_supplies_the_gradient():
    class Negate(torch.autograd.Function):
        forward = staticmethod(lambda context, x: kw.ops.neg(x))
        backward = jvp = staticmethod(lambda context, gradient: kw.ops.neg(gradient))

    x = values().requires_grad_()
    (Negate.apply(x) * 3).sum().backward()
    assert (x.grad == -3).all()
    with torch.autograd.forward_ad.dual_level():
        y = Negate.apply(torch.autograd.forward_ad.make_dual(values(), torch.ones(4, 4)))
        assert (torch.autograd.forward_ad.unpack_dual(y).tangent == -1).all()


def test_inference_reuses_its_buffers_without_no_grad():
    weight, y = torch.nn.Parameter(values()), torch.empty(4, 4)
    step = kw.record(lambda: negate(weight, y))
    negate(weight, y)
    step.replay()
    node = y.grad_fn
    step.replay()
    assert y.grad_fn is node, "the graph grows with each replay"
    assert not kw.ops.argmax(weight).requires_grad
    with pytest.raises(kw.Error, match="requires a gradient"):
        negate(values()[:2], weight[:2])
    with pytest.raises(kw.Error, match="DLPack would lose"):
        torch.from_dlpack(kw.ops.neg(kw.asarray(weight)))
    assert torch.equal(weight, values())


def test_overwriting_an_activation_ends_its_history():
    x = values().requires_grad_()
    hidden = x + 1
    negate(values(), hidden)
    with pytest.raises(RuntimeError, match="negate has no gradient"):
        hidden.sum().backward()


WRITES = {
    "kernel": lambda y: (y, lambda: negate(values(), y)),
    "named result": lambda y: (y, lambda: kw.ops.neg(values(), y=y)),
    "asarray": lambda y: (y, lambda ours=kw.asarray(y).T: negate(values(), ours)),  # noqa: B008
    "replay": lambda y: (y, kw.record(lambda: negate(values(), y)).replay),
    "replay through asarray": lambda y: (y, kw.record(lambda: negate(values(), kw.asarray(y))).replay),
    "result of a replay": lambda y: ((step := kw.record(lambda: kw.ops.neg(y))).result, step.replay),
    "cast in a replay": lambda y: ((step := kw.record(lambda: kw.cast(y, kw.float16))).result, step.replay),
}


@pytest.mark.parametrize("prepare", WRITES.values(), ids=WRITES)
def test_every_write_is_counted(prepare):
    saved, write = prepare(torch.ones(4, 4))
    loss = (torch.ones_like(saved, requires_grad=True) * saved).sum()
    write()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def fx(**options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return lambda function: make_fx(function, **options)(torch.ones(4, 4))


def exported(function):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Module(), (torch.ones(4, 4),)).module()


def jit_traced(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.trace(function, torch.ones(4, 4))


def with_a_tangent(function):
    with torch.autograd.forward_ad.dual_level():
        function(torch.autograd.forward_ad.make_dual(values(), values()))


TRACERS = {
    "jit": jit_traced,
    "make_fx": fx(),
    "before dispatch": fx(pre_dispatch=True),
    "fake": fx(tracing_mode="fake"),
    "export": exported,
}
TRANSFORMS = {
    "vmap": lambda function: torch.vmap(function)(torch.ones(2, 4, 4)),
    "grad": lambda function: torch.func.grad(lambda x: function(x).sum())(values()),
    "jvp": lambda function: torch.func.jvp(function, (values(),), (values(),)),
    "functionalize": lambda function: torch.func.functionalize(function)(values()),
    "dual": with_a_tangent,
}


@pytest.mark.parametrize("apply", (TRACERS | TRANSFORMS).values(), ids=TRACERS | TRANSFORMS)
def test_what_would_not_see_a_launch_is_refused(apply):
    for way in WAYS.values():
        with pytest.raises(kw.Error, match=r"torch_op|tangent"):
            apply(way)


@pytest.mark.parametrize("trace", [jit_traced, fx()], ids=["jit", "make_fx"])
def test_replays_and_exports_cannot_be_traced(trace):
    with pytest.raises(kw.Error, match="tracing"):
        trace(lambda x: torch.from_dlpack(kw.asarray(x)) + 1)
    x = torch.zeros(4, 4)
    step = kw.record(lambda: kw.ops.neg(x))
    with pytest.raises(kw.Error, match="tracing"):
        trace(lambda new: (x.copy_(new), step.replay(), step.result + 1)[-1])


@pytest.fixture(scope="module")
def registered():
    into = kw.torch_op("safety::negate_into", negate)
    return kw.torch_op("safety::negate", negate, outputs=torch.empty_like), written_by(into)


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_registered_kernel_is_traced(trace, registered):
    for function in registered:
        assert torch.equal(trace(lambda x: function(x) + 1)(values()), 1 - values())  # noqa: B023


def test_a_registered_kernel_never_gives_a_wrong_derivative(registered):
    for function in registered:
        x = values().requires_grad_()
        with pytest.raises(RuntimeError, match=r"no gradient|no autograd formula"):
            (function(x) + x).sum().backward()
        for name in ("grad", "jvp", "dual"):
            with pytest.raises((kw.Error, RuntimeError)):
                TRANSFORMS[name](function)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["operator", "kernel", "cast", "replay"])
def test_torch_compile_runs_a_launch_between_its_graphs(name):
    torch.compiler.reset()
    model = torch.compile(lambda x: WAYS[name](x + 1) * 2 + x, backend="aot_eager")
    for x in (values(), values() * 3, values().requires_grad_()):
        assert torch.equal(model(x), -x - 2)
    with pytest.raises(RuntimeError, match="has no gradient"):
        model(x).sum().backward()


class Hollow(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), named=None):
        raise NotImplementedError


def with_storage_of(size):
    whole = torch.ones(5, 4)
    part = whole[1:]
    whole.untyped_storage().resize_(size)
    return part


ODD = {
    "wrapper": (lambda: torch.Tensor._make_wrapper_subclass(Hollow, (4, 4), (4, 1), storage_offset=4), "a Hollow"),
    "fake": (lambda: torch._subclasses.FakeTensorMode().from_tensor(values()), "a FakeTensor"),
    "meta": (lambda: torch.empty(5, 4, device="meta")[1:], "device meta"),
    "sparse": (lambda: values().to_sparse(), "sparse_coo"),
    "csr": (lambda: values().to_sparse_csr(), "sparse_csr"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(4), torch.ones(3)]), "nested"),
    "zero": (lambda: torch._efficientzerotensor(5, 4)[1:], "no memory"),
    "functional": (lambda: torch._to_functional_tensor(torch.ones(5, 4))[1:], "no memory"),
    "negative": (lambda: torch._neg_view(values()), "resolve_neg"),
    "freed": (lambda: with_storage_of(0), "freed or shrunk"),
    "a byte short": (lambda: with_storage_of(79), "needs 80 bytes"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("make", "cause"), ODD.values(), ids=ODD)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(make, cause):
    y = values()
    for use in (
        kw.ops.neg,
        kw.asarray,
        lambda x: kw.asarray(x, kw.int32),
        lambda x: negate(y, x),
        lambda x: negate_first([x], y),
        lambda x: negate.tune(x, y),
        lambda x: negate.explain(x, y),
    ):
        with pytest.raises(kw.Error, match=cause):
            use(make())


def test_plain_subclasses_and_function_modes_are_served():
    class Tagged(torch.Tensor):
        pass

    assert torch.equal(kw.ops.neg(values().as_subclass(Tagged)), -values())
    with torch.device("cpu"):
        assert torch.equal(kw.ops.neg(values()), -values())
    assert kw.ops.neg(torch.ones(0, 4)).shape == (0, 4)
    with pytest.raises(kw.Error, match="resolve_conj"):
        kw.asarray(torch.ones(2, dtype=torch.complex64).conj(), kw.int64)


MOVES = {
    "grown": lambda x: x.resize_(1 << 20),
    "freed": lambda x: x.untyped_storage().resize_(0),
    "shrunk": lambda x: x.untyped_storage().resize_(16),
    "shared": lambda x: x.share_memory_(),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_memory_that_moved_after_it_was_lent_is_refused(move):
    x = values()
    ours = kw.asarray(x).T
    steps = [kw.record(lambda: kw.ops.neg(x)), kw.record(lambda: kw.to_nd(ours))]
    move(x)
    for use in (kw.ops.neg, kw.to_numpy, kw.to_nz, np.from_dlpack, lambda y: negate(values(), y)):
        with pytest.raises(kw.Error, match="freed or moved"):
            use(ours)
    for step in steps:
        with pytest.raises(kw.Error, match="freed or moved"):
            step.replay()


def test_a_replay_refuses_a_tensor_that_was_given_other_memory():
    x = values()
    step = kw.record(lambda: kw.ops.neg(x))
    x.data = torch.ones(4, 4)
    with pytest.raises(kw.Error, match="other memory"):
        step.replay()


def test_memory_that_numpy_sees_cannot_move():
    x = values().clone()
    array = kw.to_numpy(x)
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(1 << 20)
    assert array[3, 3] == 15


def test_a_pytorch_whose_functions_cannot_be_found_is_asked_through_python():
    hidden = "import sys, pytest, torch; torch._C.__file__ = 'elsewhere'; sys.exit(pytest.main(sys.argv[1:]))"
    chosen = "(backward_raises and kernel) or (not_its_values and (short or negative or zero)) or (be_traced and jit)"
    subprocess.run([sys.executable, "-c", hidden, "-q", "-pno:cacheprovider", __file__, "-k", chosen], check=True)
