"""Lowers a kernel without a call of it, by guessing its types and constants from their names and uses."""

import ast
import random
import re

import triton
import triton.language as tl
from triton.runtime import Autotuner, JITFunction

from .packages import unwrap

ATTEMPTS = 25
# Where the names mislead.
HINTS = {
    "attnres_fwd_kernel": {"res": ("*fp32",) * 4, "L2": 4, "BL": 4},
    "attnres_bwd_kernel_dv": {"res": ("*fp32",) * 4, "dres": ("*fp32",) * 4, "L2": 4, "BL": 4},
    "batch_memcpy_kernel": {"src_ptrs": "*i64", "dst_ptrs": "*i64"},
    "_zero_kv_blocks_kernel": {"seg_addrs_ptr": "*i64"},
    "matmul_kernel": {"K": 1024, "a_ptr": "*i8", "b_ptr": "*u8", "c_ptr": "*i32"},
    "postprocess_mamba_fused_kernel": dict.fromkeys(
        ["block_table_ptrs_ptr", "state_base_addrs_ptr", "state_block_strides_ptr", "state_inner_sizes_ptr"], "*i64"
    ),
}
ACCESSES = re.compile(r"tl\.(load|store|make_block_ptr|make_tensor_descriptor|atomic_\w+)$")
INTEGERS = re.compile(
    r"seqlens|indices|offsets|index|idx|(^|_)ids?(_|$)|lens?(_|$)|length|table|target(s|_ptr|$)|labels?|^Y_ptr|counts?(_|$)"
    r"|positions?|(^|_)pos(_|$)|slot|(^|_)loc(_|$)|(^|_)cu_|num_|mapping|seeds?|ptrs|sizes|bitmask|perm|group_list"
    r"|_IDS$|addrs|partial_sum|(prompt|output)_mask|tile_expert|(^|_)(start|end)s?(_|$)|sampled|tokens(_ptr)?$|ranks|_offs"
)
FLOATS = re.compile(
    r"(?i)scale$|^scal(e|ing)|eps|softcap|smoothing|^beta|^alpha|temperature|threshold|lower_bound|_weight$|_limit$"
    r"|multiplier$|^ratio|^clip|^delta$|lambda|^lamb$|_value$|(^|_)(min|max)$"
)
FLAGS = re.compile(
    r"(?i)^(use|is|has|store|save|return|need|needs|do|with|apply|enable|output|reverse|compute|recompute|check|allow"
    r"|transpose|inplace|interleaved|conjugate|head_first|norm_before|backward|causal|safe|even|skip|fuse|no)(_|$)"
)
BY_NAME = [
    (r"(?i)dtype|_type$", [tl.float32, tl.bfloat16, 0]),
    (r"PRECISION", ["ieee"]),
    (r"(?i)^activation$", ["swish", None, 0]),
    (r"(?i)^reduction$", ["mean", 1]),
    (r"(?i)mode$", [0, 1]),
    (r"^BC$", [16]),
    (r"^(NC|W|BW|H|HV|HQ|HK|HC|NG)$|(?i:heads?$|_qh$|_kh$|iters?$)", [4, 2, 16]),
    (r"^(G|NK|NV|S)$|(?i:stages|warps|group)", [1, 2, 16]),
    (r"(?i)half", [32, 16]),
    (r"", [64, 16, 32, 128, 4, 2, 1]),
]


def bases(expression):
    """The names that an address may start from."""
    match expression:
        case ast.Name(name):
            return {name}
        case ast.BinOp(left, ast.Add() | ast.Sub()) | ast.Subscript(left):
            return bases(left)
        case ast.IfExp(_, first, second) | ast.Call(ast.Attribute(_, "where"), [_, first, second]):
            return bases(first) | bases(second)
        case ast.Call(ast.Attribute(ast.Name("tl")), [first, *_]):
            return bases(first) if "load" not in ast.unparse(expression.func) else set()
    return set()


def pointers_of(function):
    """The parameters that reach the address of an access, here or in a function that is called."""
    found, sources = set(), []
    for node in ast.walk(function.parse()):
        match node:
            case ast.Call(callee, arguments, keywords):
                named = {keyword.arg: keyword.value for keyword in keywords}
                helper = unwrap(function.__globals__.get(ast.unparse(callee)))
                if ACCESSES.match(ast.unparse(callee)):
                    found |= bases(arguments[0] if arguments else named.get("base", named.get("pointer")))
                elif isinstance(helper, JITFunction) and helper is not function:
                    named.update(zip(helper.arg_names, arguments, strict=False))
                    found.update(*(bases(named.get(name)) for name in pointers_of(helper)))
            case ast.Attribute(ast.Attribute(ast.Name(name)), "element_ty"):
                found.add(name)
            case ast.Assign([ast.Name(name)], value):
                sources.append((name, bases(value)))
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                sources += [(ast.unparse(name), bases(value)) for name, value in zip(names, values, strict=True)]
    for _ in sources:
        found.update(*(origins for name, origins in sources if name in found))
    return found & set(function.arg_names)


def conditions_of(function):
    """The names that are tested for truth."""
    tests = [node.test for node in ast.walk(function.parse()) if isinstance(node, ast.If | ast.IfExp)]
    for test in tests:
        tests += [test.operand] if isinstance(test, ast.UnaryOp) else getattr(test, "values", [])
    return {test.id for test in tests if isinstance(test, ast.Name)}


def candidates(kernel):
    """For each parameter, its likeliest types or values first."""
    function, tuned = unwrap(kernel), {}
    while kernel is not function:
        if isinstance(kernel, Autotuner):
            tuned = {} if "desc_" in function.src else kernel.configs[0].kwargs
        kernel = kernel.fn
    tuned = tuned | HINTS.get(function.__name__, {})
    pointers, conditions = pointers_of(function), conditions_of(function)
    for parameter in function.params:
        name = parameter.name
        if name in tuned:
            choices = [tuned[name]]
        elif parameter.is_constexpr and (name in conditions or FLAGS.search(name)):
            choices = [False, True] if "VARLEN" in name else [True, False]
        elif parameter.is_constexpr:
            choices = [0.5, 64] if FLOATS.search(name) else next(it for rule, it in BY_NAME if re.search(rule, name))
        elif name.startswith("desc_"):
            choices = ["tensordesc<bf16[64, 64]>" if name.startswith("desc_W") else "tensordesc<bf16[1, 64, 64]>"]
        elif name in pointers or name.lower().endswith("_ptr"):
            choices = ["*i32", "*i64", "*fp32"] if INTEGERS.search(name) else ["*fp32", "*bf16", "*i32"]
        else:
            choices = ["fp32", "i32"] if FLOATS.search(name) and "stride" not in name else ["i32", "i64"]
        if parameter.is_constexpr and parameter.has_default and parameter.default is not None:
            choices = [parameter.default, *choices]
        yield parameter, choices


def lower(kernel):
    """Compiles it. After an error, the guesses for the names near it are changed. Raises the first if none works."""
    function, options = unwrap(kernel), dict(candidates(kernel))
    guess = {parameter: choices[0] for parameter, choices in options.items()}
    chooser, errors, best, reached = random.Random(0), [], guess, -1
    for _ in range(ATTEMPTS):
        signature = {it.name: "constexpr" if it.is_constexpr else guess[it] for it in guess}
        constants = {it.name: guess[it] for it in guess if it.is_constexpr}
        try:
            return triton.compile(triton.compiler.ASTSource(function, signature, constants))
        except (triton.TritonError, RuntimeError) as error:
            errors.append(error)
            line = getattr(getattr(error, "node", None), "lineno", 0)
        if line >= reached:
            best, reached = guess, line
        near = set(re.findall(r"\w+", "\n".join(function.src.splitlines()[max(reached - 8, 0) : reached + 2])))
        guess = dict(best)
        for parameter, choices in options.items():
            if chooser.random() < (0.4 if parameter.name in near else 0.25 if parameter.is_constexpr else 0.02):
                guess[parameter] = chooser.choice(choices)
    raise errors[0]
