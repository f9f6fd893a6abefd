"""The commands for a GPU: on its stand-in, without any driver, and with NVIDIA's compiler where that is installed."""

import ctypes.util
import json
import re
import subprocess
from pathlib import Path

import pytest
from program import PROGRAM, kernwright, kernwright_json, needs_plain_build, settings
from tables import table_row, write_table

PYPTO = Path(PROGRAM).with_name("pypto_selected_attention")
HAS_NVRTC = ctypes.util.find_library("nvrtc") or Path("/usr/local/cuda/lib64/libnvrtc.so").exists()
needs_nvrtc = pytest.mark.skipif(not HAS_NVRTC, reason="CUDA's toolkit is not installed")
needs_pypto = pytest.mark.skipif(not PYPTO.exists(), reason="KERNWRIGHT_PYPTO_SOURCE was not given to the build")
OPERATORS = [op["name"] for op in kernwright_json("ops")]
MOST_SHARED_BYTES = {"sm_80": 163 << 10, "sm_90": 227 << 10}


@pytest.fixture
def _stand_in(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(PROGRAM).parents[1] / "tests/cuda"))


def matmul_types(op, *more):
    """Of each matmul's first operand."""
    ir = kernwright("compile", op, "--backend", "cuda", "--emit", "ir", *more)
    return [
        re.findall(rf"{found[1]} = .* : (\w+)<", ir[: found.start()])[-1]
        for found in re.finditer(r"= matmul (%\d+)", ir)
    ]


def check_compiled(op, isa, *more):
    """Gives the PTX of its launches."""
    ptx = kernwright("compile", op, "--emit", "ptx", "--isa", isa, *more)
    launches = ptx.count(".entry kw_kernel")
    assert launches == ptx.count(f".target {isa}") == len(re.findall(r"Used \d+ registers", ptx)) > 0
    assert all(int(size) <= MOST_SHARED_BYTES[isa] for size in re.findall(r"(\d+) bytes of shared memory", ptx))
    assert ptx.count("bytes of shared memory") == launches
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", ptx)) == {"0"}
    assert "are serialized" not in ptx  # the assembler would wait for each wgmma by itself
    return ptx


@needs_nvrtc
@needs_plain_build
@pytest.mark.parametrize("isa", ["sm_80", "sm_90"])
@pytest.mark.parametrize("op", OPERATORS)
def test_every_operator_compiles_without_spills(op, isa):
    ptx = check_compiled(op, isa)
    if set(matmul_types(op)) - {"float32"}:  # tensor cores would round float32
        assert ("mma.sync.aligned" in ptx and "ldmatrix.sync" in ptx) or (isa == "sm_90" and "wgmma.mma_async" in ptx)
        assert "cp.async.cg" in ptx


@needs_nvrtc
@needs_plain_build
@pytest.mark.parametrize("case", ["linear t=4096", "batch_matmul m=4096", "fused_attention", "selected_attention"])
def test_hopper_multiplies_in_warpgroups_what_its_copy_engine_brings(case):
    op, *sizes = case.split()
    ptx = check_compiled(op, "sm_90", *(f"--set={each}" for each in sizes))
    assert "wgmma.mma_async" in ptx
    assert "cp.async.bulk.tensor" in ptx


@needs_nvrtc
@needs_plain_build
@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_nvrtc_takes_atomics_that_have_no_instruction(dtype):
    """It is stricter than the stand-in's compiler."""
    Path("k.kw").write_text(
        f"kernel @k {{\n inout @x : {dtype}[4]\n %old = atomic max {dtype}(3) to @x[1] : {dtype}\n}}"
    )
    assert "atom.global.cas" in check_compiled("k.kw", "sm_90")


@needs_nvrtc
@pytest.mark.parametrize("isa", ["sm_80", "sm_90"])
def test_a_gemm_with_a_cast_to_fp8_uses_the_instruction_or_one_copy_of_the_steps(isa):
    """With a copy for each accumulator, NVRTC never ends."""
    Path("k.kw").write_text("""kernel @k {
      input @a : float16[64, 64]
      output @c : float8_e4m3fn[64, 64]
      %x = load @a[0, 0] [64, 64] exact : float16<64x64>
      %y = matmul %x, %x : float32<64x64>
      %z = cast %y : float8_e4m3fn<64x64>
      store %z to @c[0, 0]
    }""")
    ptx = kernwright("compile", "k.kw", "--isa", isa, "--emit", "ptx")
    assert ("encode" if isa == "sm_80" else "cvt.rn.satfinite.e4m3x2.f32") in ptx


@pytest.mark.parametrize(("depth", "is_cut"), [(3, False), (4, True)])
def test_a_deep_nest_of_bounds_is_cut_for_nvrtc(depth, is_cut):
    """Its time is exponential in the depth, which a reduction with a combiner of one's own builds up."""
    steps = (
        f"%a{i} = sub %x{i}, %y : int64\n %b{i} = max %a{i}, %y : int64\n %x{i + 1} = min %b{i}, %x{i} : int64\n"
        for i in range(depth)
    )
    head = "kernel @k {\n scalar %x0 : int64\n scalar %y : int64\n output @out : int64[]\n"
    Path("k.kw").write_text(f"{head}{''.join(steps)} store %x{depth} to @out[]\n}}")
    assert ("= kw::opaque(" in kernwright("compile", "k.kw", "--emit", "cuda")) == is_cut


@needs_nvrtc
@needs_plain_build
@pytest.mark.parametrize("op", ["sort", "cumsum", "scatter_elements"])
def test_one_long_line_is_cut_into_parts_that_stay_out_of_global_memory(op):
    line = settings(shape=1_000_000)
    check_compiled(op, "sm_90", *line)
    lowered = kernwright("compile", op, "--isa", "sm_90", "--emit", "lowered", *line)
    assert set(re.findall(r"buffer #\d+ : \w+ in (\w+)", lowered)) <= {"registers", "shared"}
    assert max(int(length) for length in re.findall(r"<(?:1x)?(\d+)>", lowered)) == 4096


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", [name for name in OPERATORS if name.endswith("_attention")])
def test_both_products_of_attention_are_for_tensor_cores(op, dtype):
    assert set(matmul_types(op, *settings(dtype=dtype))) == {dtype}


@pytest.mark.parametrize(
    "case",
    [
        "fused_attention",
        "fused_attention dk=256 dv=256",
        "sparse_flash_attention",
        "selected_attention",
        "window_attention",
    ],
)
def test_the_tiles_of_attention_stay_out_of_global_memory(case):
    op, *sizes = case.split()
    lowered = kernwright("compile", op, "--isa", "sm_90", "--emit", "lowered", *(f"--set={each}" for each in sizes))
    memories = dict(re.findall(r"buffer (#\d+) : \w+ in (\w+)", lowered))
    # Any later products are the rare second try, after a value that is not finite.
    usual = re.match(r"(.*? = matmul [^\n]*){2}", lowered, re.DOTALL)[0]
    assert {memories[buffer] for buffer in re.findall(r" in (#\d+)", usual)} == {"registers", "shared"}


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_weights_of_prefill_attention_stay_in_registers(dtype):
    ptx = kernwright("compile", "fused_attention", "--isa", "sm_90", "--emit", "ptx", *settings(dtype=dtype))
    assert re.search(r"wgmma\.mma_async[^;]*\}, \{%r", ptx)


def test_a_gemm_with_few_tiles_splits_k_and_then_adds_the_parts():
    lowered = kernwright("compile", "linear", "--isa", "sm_90", "--emit", "lowered", *settings(t=4, n=4096, k=7168))
    assert re.search(r"parallel .* store %\d+ to @partial.* parallel .* load @partial", lowered, re.DOTALL)


@needs_nvrtc
@needs_pypto
@needs_plain_build
@pytest.mark.parametrize("isa", ["sm_80", "sm_90"])
def test_pyptos_attention_compiles_without_spills(isa):
    subprocess.run([PYPTO, "--save-kernel", "kernel", *settings(batch=1)], check=True, stdout=subprocess.DEVNULL)
    assert re.search("mma.sync.aligned|wgmma.mma_async", check_compiled("kernel", isa))


@needs_nvrtc
@pytest.mark.parametrize("op", ["add", "cast", "rms_norm", "gather", "transpose"])
def test_sixteen_bytes_move_at_a_time(op):
    ptx = kernwright("compile", op, "--emit", "ptx")
    assert re.search(r"ld\.global\.(v4\.[buf]32|v2\.[bu]64)|cp\.async\.cg\S* .*, 16", ptx)
    assert "st.global.v4.b32" in ptx


@needs_pypto
@pytest.mark.usefixtures("_stand_in")
def test_pyptos_attention_matches_its_reference():
    sizes = settings(batch=2, length=1100, heads=16, d=64)
    run = json.loads(subprocess.check_output([PYPTO, "--backend", "cuda", "--check", "--json", *sizes]))
    assert (run["backend"], run["check"]["passed"]) == ("cuda", True)


@pytest.mark.usefixtures("_stand_in")
def test_run_checks_and_then_finds_its_kernel_in_the_cache():
    arguments = ("run", "inplace_add_rms_norm", "--backend", "cuda", "--check", "--repeat", "2", *settings(t=5, d=99))
    first, second = kernwright_json(*arguments), kernwright_json(*arguments)
    assert (first["gpu"], first["isa"], first["check"]["passed"]) == ("Stand-in GPU", "sm_90", True)
    assert (first["cached"], second["cached"]) == (False, True)


@pytest.mark.usefixtures("_stand_in")
def test_bench_and_sweep():
    (timed,) = kernwright_json("bench", "neg", "--backend", "cuda", "--seconds", "0.01", *settings(shape="9x4096"))
    assert timed["gpu"] == "Stand-in GPU"
    assert 0 < timed["best_us"] <= timed["median_us"]
    write_table("rows/Neg.csv", [table_row("4,64", "4,64", 1)])
    swept = kernwright_json("sweep", "--backend", "cuda", "--database-path", "rows", "--db", "gpu.db")
    assert (swept["device"], swept["measured"]) == ("Stand-in GPU", 1)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")
@pytest.mark.parametrize("command", [("run", "neg"), ("bench", "neg")])
def test_without_a_gpu_it_says_so(command):
    assert "there is no GPU" in kernwright(*command, "--backend", "cuda", status=2)


def test_architectures_and_stages_are_checked():
    assert "__global__" in kernwright("compile", "neg", "--emit", "cuda")
    assert "needs sm_80 or later" in kernwright("compile", "neg", "--emit", "cuda", "--isa", "sm_75", status=2)
    assert "cpu has no stage `cuda`" in kernwright("compile", "neg", "--emit", "cuda", "--isa", "avx2", status=2)
    assert "cuda has no stage `asm`" in kernwright("compile", "neg", "--emit", "asm", "--isa", "sm_90", status=2)
    assert "choose with --step" in kernwright("compile", "concat", "--emit", "cuda", status=2)
