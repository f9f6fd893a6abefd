"""`kernwright serving`, on the roofline of a chip and a few made-up rows."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest
from program import kernwright, kernwright_json
from tables import write_model

from kernwright import Error, Layout, Predictor

LARGE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32}
LARGE |= {"num_key_value_heads": 8, "vocab_size": 32000}
MIXTRAL = LARGE | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
SERVE = ("serving", "--db", "db", "--chip", "H100", "--model")
LENGTHS = ("--prompt", "1024", "--output", "256")


@pytest.fixture
def predictor(tmp_path):
    (tmp_path / "db").touch()
    return Predictor("db", chip="H100")


def one(predictor, model, prompt=1024, output=256, **more):
    sizes = {"tp": 1, "pp": 1, "dp": 1, "batch": 1} | {
        name: more.pop(name) for name in list(more) if hasattr(Layout, name)
    }
    prefill = None if "prefill_layout" in more else "together"
    return predictor.plan_serving(model, 0, prompt, output, layout=Layout(**sizes), prefill=prefill, **more).layouts[0]


def test_a_lone_request_takes_the_passes_that_predict_gives(predictor):
    model = write_model(**LARGE)
    served = one(predictor, model, 1024, 2048, tp=2)
    assert served.ttft_ms == pytest.approx(predictor.predict_model(model, 1, 1024, tp=2).first_token.latency_us / 1000)
    assert served.tpot_ms == pytest.approx(predictor.predict_model(model, 1, 2048, tp=2).next_token.latency_us / 1000)
    assert served.tokens_per_s_per_chip == pytest.approx(1000 * 2048 / (served.ttft_ms + 2047 * served.tpot_ms) / 2)
    assert served.tpot_ms_interval[0] < served.tpot_ms < served.tpot_ms_interval[1]
    assert served.measured_share == 0


@pytest.mark.parametrize("sizes", [LARGE, MIXTRAL])
def test_the_search_finds_what_trying_each_layout_finds(predictor, sizes):
    model, limits = write_model(**sizes), {"ttft_ms": 200, "tpot_ms": 20, "prefill": "together"}
    plan = predictor.plan_serving(model, 4, 1024, 256, **limits)
    best = plan.layouts[0]
    rates = [each.tokens_per_s_per_chip for each in plan.layouts]
    assert rates == sorted(rates, reverse=True)
    assert all(each.ttft_ms <= 200 and each.tpot_ms <= 20 and each.tp * each.pp * each.dp == 4 for each in plan.layouts)
    for tp, pp, batch in itertools.product([1, 2, 4], [1, 2], [1, 3, 10, 24, 50, 100]):
        for each in predictor.plan_serving(
            model, 4, 1024, 256, layout=Layout(tp=tp, pp=pp, batch=batch), **limits
        ).layouts:
            assert each.tokens_per_s_per_chip <= best.tokens_per_s_per_chip * (1 + 1e-9)
    larger = one(predictor, model, tp=best.tp, ep=best.ep, pp=best.pp, dp=best.dp, batch=best.batch + 1)
    assert {"tpot": larger.tpot_ms > 20, "ttft": larger.ttft_ms > 200}[best.limited_by]


def test_prefill_apart_keeps_prompts_out_of_the_decoding_steps(predictor):
    model = write_model(**LARGE)
    apart = one(predictor, model, 4096, 512, batch=32, prefill_layout=Layout(tp=2, pp=1, dp=2, batch=1))
    assert apart.prefill == Layout(tp=2, ep=1, expert_tp=1, pp=1, dp=2, batch=1)
    assert apart.tpot_ms < 0.8 * one(predictor, model, 4096, 512, batch=32).tpot_ms
    assert apart.tokens_per_s_per_chip == pytest.approx(apart.requests_per_s * 512 / 5)
    starved = one(predictor, model, 8192, 8, batch=32, prefill_layout=Layout(tp=1, pp=1, dp=1, batch=1))
    prompt_us = predictor.predict_model(model, 1, 8192).first_token.latency_us
    assert starved.requests_per_s == pytest.approx(1e6 / prompt_us, rel=0.05)


def test_what_does_not_fit_waits_and_a_search_stops_at_the_memory(predictor):
    model = write_model(**LARGE)
    crowded = one(predictor, model, 30000, 30000, batch=64)
    held = crowded.weight_bytes + crowded.cache_bytes + crowded.activation_bytes
    assert crowded.limited_by == "memory"
    assert crowded.cache_bytes == pytest.approx(crowded.running * 45000 * 32 * 2 * 8 * 128 * 2, rel=0.01)
    assert held <= 0.9 * 80 * 2**30 < held + crowded.cache_bytes / crowded.running
    assert crowded.ttft_ms > 30000 * crowded.tpot_ms
    assert predictor.plan_serving(model, 1, 30000, 30000).layouts[0].limited_by == "memory"
    assert one(predictor, model, 30000, 30000, batch=64, cache_dtype="fp8").running >= 2 * crowded.running


@pytest.mark.parametrize(
    ("sizes", "flags", "said"),
    [(LARGE, ("--tpot-ms", "0.01"), "the closest is tp 2"), (MIXTRAL | {"num_hidden_layers": 96}, (), "does not fit")],
)
@pytest.mark.usefixtures("predictor")
def test_without_a_layout_the_reason_says_what_is_closest(sizes, flags, said):
    answer = kernwright_json(*SERVE, write_model(**sizes), "--chips", "2", *LENGTHS, *flags)
    assert answer["layouts"] == []
    assert said in answer["reason"]


def test_drafted_tokens_shorten_the_time_for_each_token(predictor):
    model = write_model(**LARGE, num_nextn_predict_layers=1)
    plain, drafting = one(predictor, model), one(predictor, model, draft_tokens=2, acceptance=0.8)
    assert 1 < drafting.tpot_ms * (1 + 0.8 + 0.64) / plain.tpot_ms < 1.2
    assert drafting.weight_bytes > plain.weight_bytes
    with pytest.raises(Error, match="no layers for multi-token prediction"):
        one(predictor, write_model(**LARGE), draft_tokens=2, acceptance=0.8)


@pytest.mark.parametrize("more", [{}, {"pp": 2}, {"prefill_layout": Layout(tp=1, pp=1, dp=1, batch=1)}])
def test_a_simulation_agrees_with_the_means_and_shows_an_overload(predictor, more):
    model = write_model(**LARGE)
    lone, busy = one(predictor, model, **more), one(predictor, model, batch=32, **more)
    rare = one(predictor, model, batch=32, rate=0.001, **more).simulation
    assert rare.tpot_ms["p50"] == pytest.approx(lone.tpot_ms, rel=0.02)
    assert rare.ttft_ms["p50"] == pytest.approx(lone.ttft_ms, rel=0.15)
    same = one(predictor, model, batch=256, rate=busy.requests_per_s, **more).simulation
    assert same.tpot_ms["p50"] == pytest.approx(busy.tpot_ms, rel=0.1)
    flooded = one(predictor, model, batch=32, rate=3 * busy.requests_per_s, ttft_ms=1000, **more).simulation
    assert flooded.requests_per_s == pytest.approx(busy.requests_per_s, rel=0.1)
    assert flooded.ttft_ms["p99"] > flooded.ttft_ms["p50"] > 10_000
    assert flooded.share_within_limits < 0.1


def test_a_pipeline_takes_a_prompt_before_the_last_is_through(predictor):
    model, prefill = write_model(**LARGE), Layout(tp=1, pp=4, dp=1, batch=1)
    Path("a.csv").write_text("arrival_s,prompt,output\n0,4096,2\n0.05,4096,2\n")
    served = one(predictor, model, 4096, 2, batch=2, prefill_layout=prefill, trace="a.csv").simulation
    assert served.ttft_ms["p50"] > 50
    assert served.ttft_ms["p99"] == pytest.approx(served.ttft_ms["p50"])


def test_a_trace_is_read_however_it_was_saved(predictor):
    model, rows = write_model(**LARGE), [(0, 512, 64), (100, 20000, 1), (50, 2048, 128)]
    Path("a.csv").write_text("arrival_s,prompt,output\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    Path("b.csv").write_text(
        "Monday\n\nArrived_At;num_decode_tokens;NUM_PREFILL_TOKENS\n"
        + "".join(f"{a};{c};{b}\n;;\n" for a, b, c in rows)
    )
    served = one(predictor, model, 0, 0, trace="a.csv")
    assert served == one(predictor, model, 0, 0, trace="b.csv")
    assert replace(served, simulation=None) == one(predictor, model, 7520, 64)
    assert served.simulation.requests == 3
    assert served.simulation.ttft_ms["p50"] == pytest.approx(one(predictor, model, 2048).ttft_ms)
    Path("c.csv").write_text("arrival_s,prompt,output\n0,5,5\n1,5.5,5\n")
    with pytest.raises(Error, match=r"c\.csv, row 3.*`prompt`"):
        one(predictor, model, trace="c.csv")


@pytest.mark.usefixtures("predictor")
def test_the_wanted_rows_can_be_swept_and_the_report_has_the_layouts():
    ask = (write_model(), "--chips", "1", "--prompt", "32", "--output", "8", "--batch", "2")
    plan = kernwright_json(*SERVE, *ask, "--wanted", "rows", "--report", "plan.html")
    swept = kernwright_json("sweep", "--db", "db", "--database-path", "rows", "--device", "H100", "--threads", "1")
    assert swept["measured"] == len(plan["wanted"]) == 10
    assert kernwright_json(*SERVE, *ask)["layouts"][0]["measured_share"] > plan["layouts"][0]["measured_share"]
    page = Path("plan.html").read_text()
    assert "<svg" in page
    assert "<td>tp 1, dp 1, batch 2</td>" in page


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (LENGTHS, "give the number of chips"),
        (("--chips", "2"), "--prompt"),
        (("--chips", "2", "--tp", "2", "--dp", "2", *LENGTHS), "takes 4 chips"),
        (("--chips", "8", "--tp", "3", *LENGTHS), "`tp` = 3"),
        (("--chips", "8", "--ep", "2", *LENGTHS), "no experts"),
        (("--chips", "8", "--tpot-ms", "nan", *LENGTHS), "`tpot_ms`"),
        (("--chips", "8", "--dtype", "fp3", *LENGTHS), "fp3"),
        (("--chips", "8", "--prefill", "together", "--prefill-tp", "2", *LENGTHS), "cannot be together"),
    ],
)
@pytest.mark.usefixtures("predictor")
def test_a_request_that_cannot_be_is_refused(flags, said):
    assert said in kernwright(*SERVE, write_model(**LARGE), *flags, status=2)
