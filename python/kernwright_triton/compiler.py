"""Triton's compiler, up to the TTIR text that Kernwright imports."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, GPUTarget


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of a launch, and what Triton's front end asks of a back end."""

    debug: bool = False
    sanitize_overflow: bool = True
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    backend_name: str = "cpu"
    warp_size: int = 32

    # The rest steer other back ends, and change nothing here. These are NVIDIA's:
    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    maxnreg: int | None = None
    enable_fp_fusion: bool = True
    enable_reflect_ftz: bool = True
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    extern_libs: Any = None
    instrumentation_mode: str = ""
    fpsan_homomorphic_casts: bool = False
    # AMD's and Intel's:
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    grf_mode: str = "default"
    # Ascend's:
    multibuffer: bool = False
    set_workspace_multibuffer: int = 0
    limit_auto_multi_buffer_only_for_local_buffer: bool = False
    limit_auto_multi_buffer_of_local_buffer: str = ""
    enable_auto_bind_sub_block: bool = False
    tile_mix_vector_loop: int = 0
    tile_mix_cube_loop: int = 0
    unit_flag: bool = False
    force_simt_only: bool = False

    def hash(self) -> str:
        """Configurations that differ only in the options of other back ends share an entry of Triton's cache."""
        return repr((self.debug, self.sanitize_overflow, self.default_dot_input_precision))


def tidy(module: Any, metadata: dict[str, Any]) -> Any:
    from . import ascend

    if ascend.has_odd_blocks():  # each pass would end in MLIR's verifier, which refuses them
        return module
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "tidy")
    return module


def to_text(module: Any, metadata: dict[str, Any]) -> bytes:
    metadata.update(name=module.get_entry_func_name(), shared=0)
    return str(module.str()).encode()


@functools.cache
def source_hash() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


class Backend(BaseBackend):
    # What Triton keeps as the binary is TTIR. Machine code is in Kernwright's own cache.
    binary_ext = "kernwright"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return (target.backend, target.arch) == ("cpu", "kernwright")

    def hash(self) -> str:
        """An autotuner keeps its choice on disk by this too, and the choice depends on the chip."""
        from . import launch

        return source_hash() + (launch.chip.name if launch.chip else "")

    def parse_options(self, options: dict[str, Any]) -> Options:
        known = Options.__dataclass_fields__
        return Options(**{name: value for name, value in options.items() if name in known and value is not None})

    @staticmethod
    def parse_attr(description: str) -> list[Any]:
        """No code depends on alignment, so arguments that differ only in that share a kernel."""
        return []

    def add_stages(self, stages: dict[str, Any], options: Options, language: object) -> None:
        stages.update({"ttir": tidy, self.binary_ext: to_text})

    def load_dialects(self, context: object) -> None:
        """TTIR needs none but Triton's own."""

    def pack_metadata(self, metadata: object) -> None:
        """The launcher needs none."""

    def get_codegen_implementation(self, options: Options) -> dict[str, Callable[..., object]]:
        from . import ascend

        ascend.start_kernel()
        return {"min_dot_size": lambda left, right: (1, 1, 1)}

    def get_module_map(self) -> dict[str, ModuleType]:
        from . import libdevice

        return {f"triton.language.extra.{name}": libdevice.module for name in libdevice.REPLACES}
