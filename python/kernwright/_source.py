"""Whose a function is, and the syntax tree of the code that Python imported for it."""

import __future__

import ast
import functools
import inspect
import linecache
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

Definition = ast.FunctionDef | ast.Lambda

_LIBRARIES = ("kernwright", "numpy", "torch", "ml_dtypes")
# The package's own kernels are traced as a user's are.
_KERNEL_MODULES = ("kernwright._cast_kernel", "kernwright._gradient_kernels", "kernwright._layer_kernels")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# The text of each file when it last defined a kernel. An editor may change it before the first launch.
_remembered: dict[str, str] = {}


@functools.cache
def _is_library_module(name: str) -> bool:
    if name in _KERNEL_MODULES:
        return False
    top = name.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or sysconfig.get_path("stdlib")
    # A user's file may have the name of a standard module.
    return top in _LIBRARIES or (top in sys.stdlib_module_names and file.startswith(sysconfig.get_path("stdlib")))


def module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType | MethodType) and hasattr(value, "__globals__"):
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None) or type(value).__module__)


def is_library(value: object) -> bool:
    """Whether it is a module, class or function whose insides are not the user's to change."""
    return _is_library_module(module_of(value))


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All but what lies inside a nested function, and the variables of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned_in(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.MatchAs) and node.name:
            names.add(node.name)
    return names


def _text(code: CodeType) -> str:
    file = code.co_filename
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    linecache.checkcache(file)
    function = FunctionType(code, {"__name__": "__main__"}, closure=tuple(CellType() for _ in code.co_freevars))
    try:
        # inspect also knows the prompt of Python 3.13, but is slow.
        return "".join(linecache.getlines(file) or inspect.findsource(function)[0])
    except OSError:
        return ""


def remember(code: CodeType) -> None:
    _remembered[code.co_filename] = _text(code)


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _mangle(node: ast.AST, owner: str = "") -> None:
    """Inside a class, Python renames private attributes."""
    owner = node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner
    if owner and isinstance(node, ast.Attribute) and node.attr.startswith("__") and not node.attr.endswith("__"):
        node.attr = f"_{owner}{node.attr}"
    for child in ast.iter_child_nodes(node):
        _mangle(child, owner)


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    tree = ast.parse(text)
    _mangle(tree)
    return tree


@functools.lru_cache(maxsize=256)
def _compiled(node: ast.Module | ast.stmt, flags: int) -> list[CodeType]:
    module = node if isinstance(node, ast.Module) else ast.Module([node], [])
    return list(_all_code(compile(module, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))


def _words(code: CodeType) -> set[object]:
    return {
        word for each in _all_code(code) for word in (*each.co_names, *each.co_consts) if type(word) is not CodeType
    }


def _compiles_to(node: ast.Module | ast.stmt, code: CodeType) -> bool:
    made = _compiled(node, code.co_flags & __future__.annotations.compiler_flag)
    if "@pytest_ar" not in _words(code):
        return code in made
    # pytest rewrites assertions as it imports a file, and folds no constants in them.
    return any((each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno) for each in made)


def _starts(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    return isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)


def _among_lambdas(found: Sequence[Definition], code: CodeType) -> Sequence[Definition]:
    """Several may share a line. From 3.11, Python notes the columns of each instruction."""
    if not hasattr(code, "co_positions"):
        names = code.co_varnames[: code.co_argcount]
        depth = sum(each.co_name == "<lambda>" for each in _all_code(code))
        alike = [node for node in found if tuple(each.arg for each in node.args.args) == names]
        return [node for node in alike if sum(isinstance(each, ast.Lambda) for each in ast.walk(node)) == depth]
    places = [(line, start) for line, _, start, end in code.co_positions() if line and start is not None and end]

    def holds(body: ast.expr) -> bool:
        first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
        return any(first <= place < last for place in places)

    # ast.walk gives outer ones first, and their own instructions all lie outside an inner one's body.
    return [node for node in found if isinstance(node.body, ast.expr) and holds(node.body)][-1:]


@functools.lru_cache(maxsize=4096)
def definition_of(code: CodeType, file: str) -> Definition | str:
    """Or else why there is none. Code objects from two files can be equal, so `file` is part of the key."""
    texts = [text for text in dict.fromkeys((_remembered.get(file), _text(code))) if text]
    for text in texts:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the import has given them
                tree = _parsed(text)
                for statement in tree.body:
                    if (statement.end_lineno or 0) < code.co_firstlineno:
                        continue
                    found = [
                        node for node in ast.walk(statement) if isinstance(node, Definition) and _starts(node, code)
                    ]
                    # A notebook compiles each statement by itself.
                    if found and (_compiles_to(statement, code) or _compiles_to(tree, code)):
                        ones = found if len(found) == 1 else _among_lambdas(found, code)
                        return ones[0] if len(ones) == 1 else "it shares its line with a like lambda; give each a line"
                    break
        except SyntaxError:
            continue
    if texts and not file.startswith("<"):
        return "its file has changed since it was imported; import it again"
    return "Python has not kept its source; define it in a file or a notebook, not with exec() or at a plain prompt"
