"""@kw.kernel."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Literal, TypedDict, overload

from typing_extensions import Unpack

from kernwright import _control, _core  # noqa: F401 (rewritten functions call _control)
from kernwright._captures import Guard, guards_for
from kernwright._core import Description, DType, Kind, Tracer
from kernwright._errors import Error
from kernwright._refs import Ref, Refs
from kernwright._rewrite import rewritten
from kernwright._tile import Index, Tile, term
from kernwright._trace import Origin, Retrace, fail, tracing

_SCALARS = {Kind.integer: DType.int64, Kind.real: DType.float32, Kind.truth: DType.boolean}
ROLES = ("input", "output", "inout")


class Options(TypedDict, total=False):
    backend: Literal["cpu", "interp", "cuda"]
    threads: int
    isa: str
    cache: bool
    stop_at_nan: bool
    tuned: bool


def _as_name(name: str) -> str:
    """The IR's names are ASCII."""
    return re.sub(r"\W", lambda letter: f"_{ord(letter[0]):x}", name, flags=re.ASCII)


def annotations_of(function: Callable[..., object]) -> dict[str, object]:
    def evaluated(annotation: object) -> object:
        try:
            return eval(annotation, scope) if isinstance(annotation, str) else annotation
        except NameError:
            return None  # a name for type checkers alone

    scope = dict(getattr(inspect.unwrap(function), "__globals__", {}))
    return {name: evaluated(parameter.annotation) for name, parameter in inspect.signature(function).parameters.items()}


def mark_of(annotation: object) -> str | None:
    """What kw.In, kw.Out, kw.InOut or kw.Const say, also within a union with None."""
    marks = [
        mark
        for each in (annotation, *getattr(annotation, "__args__", ()))
        for mark in getattr(each, "__metadata__", ())
    ]
    return next((mark for mark in marks if mark in (*ROLES, "constant")), None)


class Kernel(_core.Launcher):
    """Calling it launches it. It is traced for each new combination of types, ranks and constants."""

    def __init__(self, function: Callable[..., None], **options: Unpack[Options]) -> None:
        parameters = inspect.signature(function).parameters
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):
            raise Error(f"{function.__name__}: a kernel cannot take *args or **kwargs; pass a list of tensors")
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        super().__init__(function.__name__, tuple(parameters), defaults, _core.options(**options))
        functools.update_wrapper(self, function)
        self._function = function
        self._rewritten = rewritten(function)
        self._parameters = parameters
        self._options = options

    def with_options(self, **options: Unpack[Options]) -> "Kernel":
        """The same function as another kernel: with_options(backend="interp"), say."""
        return Kernel(self._function, **(self._options | options))

    def show(
        self,
        stage: Literal["ir", "passes", "lowered", "llvm", "asm", "cuda", "ptx", "remarks"],
        /,
        *arguments: object,
        **named: object,
    ) -> str:
        """What the compiler makes of it for these arguments. Nothing is launched."""
        return self._show(stage, arguments, named)

    def explain(self, /, *arguments: object, **named: object) -> str:
        """What was fused, what runs in parallel, and where the time goes. No argument is changed."""
        return self._explain(arguments, named)

    def tune(self, /, *arguments: object, **named: object) -> _core.Tuning:
        """Finds the fastest code for arguments of about these sizes, and uses it from then on. None is changed."""
        return self._tune(arguments, named)

    def _trace(self, arguments: Sequence[Description]) -> tuple[_core.Kernel, list[bool], list[Guard]]:
        """Also gives which arguments a launch passes, and what else the result depends on."""
        if any(isinstance(argument.value, Tile | Ref | Refs) for argument in arguments):
            fail("a kernel cannot call another; call a function without @kw.kernel")
        marks = {name: mark_of(annotation) for name, annotation in annotations_of(self._function).items()}
        described = dict(zip(self._parameters, arguments, strict=True))
        fixed: set[Origin] = {(name, None) for name, mark in marks.items() if mark == "constant"}
        calls = {self._function.__code__, inspect.unwrap(self._function).__code__}
        while True:
            try:
                kernel, values = self._record(described, marks, fixed, calls)
                break
            except Retrace as retrace:
                fixed |= retrace.origins
        passed = [isinstance(value, Tile | Ref | Refs) for value in values.values()]
        constants = [value for value, is_passed in zip(values.values(), passed, strict=True) if not is_passed]
        return kernel, passed, guards_for([self._function, *constants], calls)

    def _record(
        self, described: dict[str, Description], marks: dict[str, str | None], fixed: set[Origin], calls: set[CodeType]
    ) -> tuple[_core.Kernel, dict[str, object]]:
        code = inspect.unwrap(self._function).__code__
        place = f"{code.co_filename}:{code.co_firstlineno}"
        tracer = Tracer(_as_name(code.co_name), code.co_filename, code.co_firstlineno)
        values: dict[str, object] = {}
        for name, argument in described.items():
            if marks[name] in ROLES and argument.kind not in (Kind.tensor, Kind.tensors) and argument.value is not None:
                raise Error(f"{place}: `{name}` must be a tensor, not a {type(argument.value).__name__}")
            values[name] = _declare(tracer, name, argument, marks[name], fixed)
        by_position = [values[name] for name, each in self._parameters.items() if each.kind != each.KEYWORD_ONLY]
        by_name = {name: values[name] for name, each in self._parameters.items() if each.kind == each.KEYWORD_ONLY}
        with tracing(tracer, calls):
            result = self._rewritten(*by_position, **by_name)
        if result is not None:
            raise Error(f"{place}: a kernel returns nothing; store its result, as in out[i : i + 8] = tile")
        return tracer.finish({_as_name(name) for name, mark in marks.items() if mark not in ROLES}), values


def _declare(tracer: Tracer, name: str, argument: Description, mark: str | None, fixed: set[Origin]) -> object:
    label = _as_name(name)
    if argument.kind == Kind.tensors:
        return Refs(tracer.tensor_list(label, argument.dtype, len(argument.shape)), len(argument.shape))
    if argument.kind == Kind.tensor:
        shape: list[Index] = [
            size if (name, axis) in fixed else Tile(tracer.size(f"{label}.shape{axis}"), frozenset([(name, axis)]))
            for axis, size in enumerate(argument.shape)
        ]
        return Ref(
            tracer.tensor(mark if mark in ROLES else "inout", label, argument.dtype, list(map(term, shape))), shape
        )
    if argument.kind == Kind.constant or (name, None) in fixed:
        return argument.value
    return Tile(tracer.scalar(label, _SCALARS[argument.kind]), frozenset([(name, None)]))


@overload
def kernel(function: Callable[..., None], /, **options: Unpack[Options]) -> Kernel: ...
@overload
def kernel(**options: Unpack[Options]) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(
    function: Callable[..., None] | None = None, /, **options: Unpack[Options]
) -> Kernel | Callable[[Callable[..., None]], Kernel]:
    """Makes a function over tiles a kernel: @kw.kernel, or @kw.kernel(backend="interp")."""
    return functools.partial(Kernel, **options) if function is None else Kernel(function, **options)
