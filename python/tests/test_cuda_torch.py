"""PyTorch's own streams, graphs and allocator, which the stand-in can only mock."""

import pytest
from gpu import ON_HARDWARE

import kernwright as kw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not ON_HARDWARE, reason="it needs a GPU")


def test_a_call_follows_the_work_of_a_side_stream():
    x = torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 3
        assert (kw.ops.add(x, x) == 6).all()


def test_results_come_from_pytorchs_allocator():
    x = torch.ones(1 << 20, device="cuda")
    before = torch.cuda.memory_allocated()
    result = kw.ops.neg(x)
    assert torch.cuda.memory_allocated() - before == result.nbytes


def test_pytorch_captures_and_replays_operators():
    table, rows = torch.randn(9, 64, device="cuda"), torch.tensor([1, 2], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kw.ops.softmax(kw.ops.gather(table, rows))
    rows += 5
    graph.replay()
    torch.testing.assert_close(result, table[6:8].softmax(-1))
    rows += 5
    graph.replay()
    with pytest.raises(kw.Error, match="11"):
        kw.synchronize()
