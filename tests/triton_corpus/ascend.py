"""Compares the footprint model with Huawei's compiler, on real kernels at several block sizes.

Half of the kernels, chosen by a hash of their names, are kept aside: the model's rules were written without a look at
them, and only their totals are printed.
"""

import collections
import hashlib
import json
import math
import pickle
import re
import subprocess
import zlib
from pathlib import Path

import triton
from triton.runtime import JITFunction

import kernwright
import kernwright_triton
from kernwright import _core
from kernwright_triton import chip

from . import guess, packages, standalone
from .isolation import isolated

CHIP = "Ascend910B1"
LARGEST_TILES = 2048, 4096, 8192, 16384, 32768  # in elements. A few float32 tiles of 16,384 fill the buffer


def is_kept_aside(key):
    return zlib.crc32(key.encode()) % 2 == 1


def verdicts_on(options, text):
    """What Huawei's compiler says of each kernel of a module. It is kept, since each takes a second or more."""
    file = options.out / "ascend" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
    kept = file.with_suffix(".json")
    if not kept.exists():
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
        judge = Path(kernwright_triton.__file__).with_name("judge.py")
        command = [options.ascend_python, judge, file, "--target", CHIP, "--json"]
        printed = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        last = printed.stdout.rpartition("\n{")[2].removeprefix("{")
        if not last.strip().endswith("]}"):
            raise RuntimeError(f"Huawei's compiler gave no verdict: {printed.stderr.strip()[-200:]}")
        kept.write_text(json.dumps(*json.loads("{" + last).values()))
    return json.loads(kept.read_text())


def save_launches(folder, call):
    """Keeps the types and constants of the call's launches, which are truer than a guess. Nothing is run."""
    run = JITFunction.run

    def watched(function, *positional, **named):
        source = run(function, *positional, **named | {"warmup": True}).src
        file = folder / f"{packages.key_of(function)}.launch"
        if not file.exists():
            file.write_bytes(pickle.dumps((source.signature, source.constants)))

    JITFunction.run = watched
    call.results(call.function)


def largest_tile(ttir):
    shapes = re.findall(r"tensor<((?:\d+x)+)", ttir)
    return max((math.prod(map(int, shape.split("x")[:-1])) for shape in set(shapes)), default=0)


def resized(source, elements):
    """The kernel with its blocks doubled or halved in turn, until its largest tile has that many elements."""

    def with_blocks(blocks):
        constants = source.constants | {(source.fn.arg_names.index(name),): size for name, size in blocks.items()}
        return triton.compile(triton.compiler.ASTSource(source.fn, source.signature, constants))

    blocks = {name: size for name, size in chip.blocks_of(source).items() if chip.BLOCK_NAME.search(name)}
    kernel, free = with_blocks(blocks), list(blocks)
    while free and not elements <= (size := largest_tile(kernel.asm["ttir"])) < 2 * elements:
        name = free.pop(0)
        # One block alone can go the whole way at once.
        factor = 2.0 ** (math.ceil(math.log2(elements / max(size, 1))) if not free else 1 if size < elements else -1)
        tried = blocks | {name: max(int(blocks[name] * factor), 1)}
        try:
            other = with_blocks(tried)
        except (triton.TritonError, RuntimeError):
            continue
        if largest_tile(other.asm["ttir"]) != size:
            blocks, kernel = tried, other
            free += [name] * (abs(math.log2(factor)) == 1)
            if size < elements < 2 * elements <= largest_tile(other.asm["ttir"]):
                break
    return kernel if elements <= largest_tile(kernel.asm["ttir"]) < 2 * elements else None


def constants_of(source):
    return {source.fn.arg_names[path[0]]: value for path, value in source.constants.items()}


def pairs_of(folder, key, kernel):
    """The kernel's module for Huawei's compiler, and the blocks and the TTIR of each entry of that."""
    function, file = packages.unwrap(kernel), folder / f"{key}.launch"
    source = (
        triton.compiler.ASTSource(function, *pickle.loads(file.read_bytes()))
        if file.exists()
        else guess.lower(kernel).src
    )
    sized = []
    for elements in LARGEST_TILES:
        if found := resized(sized[-1].src if sized else source, elements):
            sized.append(found)
    choices = [constants_of(it.src) for it in sized]
    texts = [(chip.blocks_of(it.src), chip.text_of(it)) for it in sized]
    return standalone.module_of(function, source.signature, choices), texts


def compare(options, package, calls):
    """For each pair: its kernel's name, its blocks, Huawei's verdict, and our buffers or why there are none."""
    folder = options.out / package
    for name, call in calls.items():
        if not (done := folder / f"{name}.launched").exists():
            isolated(save_launches, folder, call)
            done.touch()
    target = _core.AscendChip(CHIP)
    for key, kernel in packages.kernels_of(package)[0].items():
        if not re.search(options.only, key):
            continue
        if not (file := folder / f"{key}.pairs").exists():
            file.write_bytes(pickle.dumps(isolated(pairs_of, folder, key, kernel)[0] or ("", [])))
        module, pairs = pickle.loads(file.read_bytes())
        verdicts, error = isolated(verdicts_on, options, module) if pairs else ([], None)
        if error or len(verdicts) != len(pairs):
            verdicts = [{"accepted": False, "overflow": None, "cause": error or verdicts[0]["cause"]}] * len(pairs)
        for (blocks, text), verdict in zip(pairs, verdicts, strict=True):
            try:
                yield key, blocks, verdict, chip.report_on_text(target, text, key)
            except kernwright.Error as error:
                yield key, blocks, {"accepted": False, "overflow": None, "cause": f"not imported: {error}"}, None


def score(rows):
    """Prints the totals of each half, and says whether one of them misses the aim."""
    halves, causes = {False: collections.Counter(), True: collections.Counter()}, collections.Counter()
    kernels = collections.defaultdict(set)
    for key, blocks, verdict, report in rows:
        counts = halves[is_kept_aside(key)]
        if not (verdict["accepted"] or verdict["overflow"]):
            counts["unjudged"] += 1
            causes[verdict["cause"][:80]] += 1
            continue
        kernels[is_kept_aside(key)].add(key)
        counts[verdict["accepted"], not report.overflow] += 1
        counts["doubled"] += report.fits_doubled
        counts["lost"] += report.fits_doubled and (verdict["lost_double_buffers"] or not verdict["accepted"])
        if verdict["accepted"] == bool(report.overflow) and not is_kept_aside(key):
            ours = f"needs {report.overflow.bytes:,} bytes" if report.overflow else "fits"
            print(f"  {key} {blocks}: by the model it {ours}; by the compiler, {verdict['cause'] or 'it fits'}")
    for cause, count in causes.most_common(5):
        print(f"  {count} not judged: {cause}")
    missed = False
    for kept_aside, counts in halves.items():
        overflows = counts[False, False] + counts[False, True]
        judged, agreed = overflows + counts[True, True] + counts[True, False], counts[True, True] + counts[False, False]
        print(f"The half that was {'kept aside' if kept_aside else 'studied'}:", end=" ")
        print(f"{judged} pairs of {len(kernels[kept_aside])} kernels, and {counts['unjudged']} more not judged.")
        print(f"  The verdicts agree on {agreed} ({agreed / max(judged, 1):.1%}).")
        print(f"  Of {overflows} overflows, {counts[False, True]} are called a fit.", end=" ")
        print(f"Of {judged - overflows} fits, {counts[True, False]} are called an overflow.")
        print(f"  Of {counts['doubled']} that are said to fit with double buffers, {counts['lost']} do not.")
        missed |= agreed < 0.9 * judged or counts[False, True] > 0.02 * overflows
    return missed
