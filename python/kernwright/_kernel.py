"""@kw.kernel."""

import functools
import inspect
import operator
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, get_args, overload

from typing_extensions import Unpack

from kernwright import _core
from kernwright._aliases import Memory
from kernwright._calls import call
from kernwright._control import described
from kernwright._core import DType, Tracer
from kernwright._dtypes import type_of_number
from kernwright._errors import Error, RecompileWarning
from kernwright._guards import Check, Known, Line, Origin
from kernwright._refs import Ref, Refs, as_size
from kernwright._results import Tuning
from kernwright._source import remember
from kernwright._tile import Index, State, Tile, passed_at_launch, term
from kernwright._trace import Lessons, Retrace, Trace, current, fail, fix, tracer, tracing, use_float64

_TRACES_BEFORE_WARNING = 8
ROLES = ("input", "output", "inout")


class Options(TypedDict, total=False):
    backend: str | None
    threads: int
    isa: str
    cache: bool
    stop_at_nan: bool
    tuned: bool | None
    context: _core.Context | None


class Description(NamedTuple):
    """An argument. Only a tensor has a type and a shape, and a list of tensors has those of its first."""

    value: Any
    dtype: DType | None = None
    shape: Sequence[int] = ()
    is_list: bool = False


class Traced(NamedTuple):
    """A kernel, and what a launch must check first: the guards, and which tensors must not share memory."""

    kernel: _core.Kernel
    guards: Check
    lines: list[Line]  # of the guards
    disjoint: list[tuple[int, int, str]]
    fixed: dict[Origin, object]  # the sizes and arguments that it took as constants


class _Tunable(int):
    candidates: tuple[int, ...]


def tunable(usual: int, *others: int) -> int:
    """As the default of a kernel's parameter: a constant that is `usual` until `tune` finds one of `others` faster."""
    value = _Tunable(usual)
    value.candidates = tuple(dict.fromkeys(map(operator.index, (usual, *others))))
    return value


def _as_name(name: str) -> str:
    """The IR's names are ASCII."""
    return re.sub(r"\W", lambda letter: f"_{ord(letter[0]):x}", name, flags=re.ASCII)


def annotations_of(function: Callable[..., object]) -> dict[str, object]:
    def evaluated(annotation: object) -> object:
        try:
            return eval(annotation, scope) if isinstance(annotation, str) else annotation
        except (NameError, AttributeError):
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

    __name__: str

    def __init__(self, function: Callable[..., None], **options: Unpack[Options]) -> None:
        if not hasattr(inspect.unwrap(function), "__code__"):
            raise Error(f"a kernel must be a function, not a {type(function).__name__}; call that from a `def`")
        parameters = inspect.signature(function).parameters
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):
            raise Error(f"{function.__name__}: a kernel cannot take *args or **kwargs; pass a list of tensors")
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        candidates = {name: each.candidates for name, each in defaults.items() if isinstance(each, _Tunable)}
        defaults |= {name: values[0] for name, values in candidates.items()}
        super().__init__(function.__name__, tuple(parameters), defaults, candidates, _core.options(**options))
        functools.update_wrapper(self, function)
        self._function = function
        self._code = inspect.unwrap(function).__code__
        remember(self._code)
        self._parameters = parameters
        self._candidates = candidates
        self._options = options
        self._causes: Counter[tuple[Line, str]] = Counter()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By its name, as a function is, or else by its function."""
        name = self._function.__qualname__
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        if isinstance(found, Kernel) and found._function is self._function:
            return _with_options, (found, self._options)
        return functools.partial(Kernel, **self._options), (self._function,)

    def __copy__(self) -> "Kernel":
        return self

    def __deepcopy__(self, _: object) -> "Kernel":
        return self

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

    def emit_triton(self, target: str, /, *arguments: object, **named: object) -> str:
        """A Python module that runs it on a chip such as "Ascend910B1", for arguments like these."""
        return self._emit_triton(target, arguments, named)

    def explain(self, /, *arguments: object, **named: object) -> str:
        """What was fused, what runs in parallel, and where the time goes. No argument is changed."""
        return self._explain(arguments, named)

    def tune(self, /, *arguments: object, **named: object) -> Tuning:
        """Finds the fastest code for arguments of about these sizes, and uses it from then on. None is changed."""
        return self._tune(arguments, named)  # type: ignore[no-any-return]

    def _trace(self, given: Sequence[tuple[Any, ...]], last: Traced | None, stands_alone: bool = False) -> Traced:
        """`last` is the latest trace for the same types and ranks.

        A kernel that stands alone is launched without our Python, so whatever that would test or compute is fixed.
        """
        arguments, annotations = [Description(*each) for each in given], annotations_of(self._function)
        line = Line(self._code.co_filename, self._code.co_firstlineno)
        constants = [name for name, each in annotations.items() if mark_of(each) == "constant"]
        lessons = Lessons({(name, None): line for name in (*constants, *self._candidates)})
        while True:
            trace = Trace(Tracer(_as_name(self._code.co_name), *line), line, lessons, call)
            try:
                with tracing(trace):
                    kernel = self._record(arguments, annotations)
                    if stands_alone and (origins := trace.tape.origins_of(trace.computed) - lessons.fixed.keys()):
                        fix(frozenset(origins))
                break
            except Retrace:
                trace.output.clear()
            except Exception as error:
                if not trace.learns_to_unroll():
                    # The tracer's own frames would bury the user's line.
                    refusal = error if isinstance(error, Error) else Error(f"{trace.line}: {described(error)}")
                    raise refusal.with_traceback(None) from None
                trace.output.clear()
            finally:
                for action in trace.output:
                    action()
        guards, lines = trace.tape.finish(list(trace.computed))
        named = dict(zip(self._parameters, arguments, strict=True))
        fixed: dict[Origin, object] = {
            (name, axis): repr(named[name].value) if axis is None else named[name].shape[axis]
            for name, axis in lessons.fixed
        }
        if last is not None:
            changed = {each: line for each, line in lessons.fixed.items() if fixed[each] != last.fixed.get(each)}
            if all(named[name].value == values[0] for name, values in self._candidates.items()):  # else it is tuning
                self._note_retrace(arguments, last, changed)
        return Traced(kernel, guards, lines, [(*pair, message) for pair, message in trace.disjoint.items()], fixed)

    def _record(self, arguments: Sequence[Description], annotations: dict[str, object]) -> _core.Kernel:
        trace = current()
        given = {
            name: (each, trace.tape.argument(each.value, name))
            for name, each in zip(annotations, arguments, strict=True)
        }
        values = {}
        # A launch passes its tensors first.
        for name, (argument, known) in sorted(given.items(), key=lambda pair: pair[1][0].dtype is None):
            declare = _declare_other if argument.dtype is None else _declare_tensor
            values[name] = declare(name, argument, known, annotations[name])
        by_position = [values[name] for name, each in self._parameters.items() if each.kind != each.KEYWORD_ONLY]
        by_name = {name: values[name] for name, each in self._parameters.items() if each.kind == each.KEYWORD_ONLY}
        if call(trace.tape.read(_itself, self._function), *by_position, **by_name) is not None:
            fail("a kernel returns nothing; store its result, as in out[i : i + 8] = tile")
        return tracer().finish({_as_name(name) for name, each in annotations.items() if mark_of(each) not in ROLES})

    def _note_retrace(self, arguments: Sequence[Description], last: Traced, changed: dict[Origin, Line]) -> None:
        """Warns once if one cause keeps the kernel compiling."""
        causes = [_why_fixed(origin, line) for origin, line in changed.items()]
        if not causes and isinstance(failed := last.guards(*(each.value for each in arguments)), int) and last.lines:
            causes = [(last.lines[failed], "a value that is read here keeps changing; pass it as a number or a tensor")]
        self._causes.update(causes)
        for line, cause in [each for each in causes if self._causes[each] == _TRACES_BEFORE_WARNING - 1][:1]:
            message = f"`{self._code.co_name}` has been compiled {_TRACES_BEFORE_WARNING} times, because {cause}"
            warnings.warn_explicit(message, RecompileWarning, *line)


def _with_options(kernel: Kernel, options: Options) -> Kernel:
    return Kernel(kernel._function, **options)


def _itself(value: object) -> object:
    return value


def _why_fixed(origin: Origin, line: Line) -> tuple[Line, str]:
    name, axis = origin
    if axis is None:
        return line, f"this line needs `{name}` as a constant"
    advice = "give the slice a limit, as in x[:4096], or loop over it with kw.tiles()"
    return line, f"this line needs `{name}.shape[{axis}]` as a constant; to share one kernel, {advice}"


def _size(tensor: Any, axis: int) -> int:
    described: Any = tensor if hasattr(tensor, "shape") else _core.borrow(tensor, None)
    return int(described.shape[axis])


def _declare_tensor(name: str, argument: Description, known: Known, annotation: object) -> Ref | Refs:
    trace, label, mark = current(), _as_name(name), mark_of(annotation)
    assert argument.dtype is not None
    if argument.dtype is DType.float64:
        use_float64()
    if argument.is_list:
        return Refs(name, tracer().tensor_list(label, argument.dtype, len(argument.shape)), len(argument.shape))
    shape: list[Index] = [
        size
        if (name, axis) in trace.lessons.fixed
        else as_size(tracer().size(f"{label}.shape{axis}"), trace.tape.step(_size, known, axis, origin=(name, axis)))
        for axis, size in enumerate(argument.shape)
    ]
    tensor = tracer().tensor(mark if mark in ROLES else "inout", label, argument.dtype, list(map(term, shape)))
    return Ref(tensor, shape, Memory(name, trace.tape.arguments.index(known), mark == "input"))


def _declare_other(name: str, argument: Description, known: Known, annotation: object) -> object:
    trace, value = current(), argument.value
    if (
        Refs in (annotation, *get_args(annotation))
        and isinstance(value, list | tuple)
        and not trace.tape.read(len, known)
    ):
        trace.tape.expect_type(known)
        return Refs(name, None, 0)
    if mark_of(annotation) in ROLES and value is not None:
        fail(f"`{name}` must be a tensor, not a {type(value).__name__}")
    type_ = type_of_number(value)
    if type_ is None or type(value) is not type_.python_class or (name, None) in trace.lessons.fixed:
        return trace.tape.observe(known)
    trace.tape.expect_type(known)
    state = State(None, frozenset([type_]), known=known)
    return Tile.of(passed_at_launch(state, _as_name(name)), state.types, known=known)


@overload
def kernel(function: Callable[..., None], /, **options: Unpack[Options]) -> Kernel: ...
@overload
def kernel(**options: Unpack[Options]) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(
    function: Callable[..., None] | None = None, /, **options: Unpack[Options]
) -> Kernel | Callable[[Callable[..., None]], Kernel]:
    """Makes a function over tiles a kernel: @kw.kernel, or @kw.kernel(backend="interp")."""
    return functools.partial(Kernel, **options) if function is None else Kernel(function, **options)
