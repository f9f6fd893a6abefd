"""Latencies from a performance database."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Literal

from kernwright import _core
from kernwright._dtypes import as_dtype
from kernwright._results import ModelPrediction, Prediction
from kernwright._serving import Layout, ServingPlan
from kernwright._tools import Path


def _as_text(cells: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (cells or {}).items()}


def _types(dtype: object, expert_dtype: str, cache_dtype: str) -> tuple[_core.DType | None, tuple[str, str, str]]:
    """A name such as "fp8" is a format of weights, and no type of the language."""
    if isinstance(dtype, str) and dtype.lower().startswith(("fp8", "fp4", "nvfp4", "mxfp4", "int4", "none")):
        return None, (dtype, expert_dtype, cache_dtype)
    return None if dtype is None else as_dtype(dtype), ("", expert_dtype, cache_dtype)


def _sizes(layout: Layout | None) -> tuple[int, ...]:
    it = layout or Layout()
    return it.tp, it.ep, it.expert_tp, it.pp, it.dp, it.batch


class Predictor:
    """Reads and fits each kernel type's rows when it is first asked about them. The arguments are `predict`'s flags."""

    def __init__(self, database: Path, device: str = "", *, software_version: str = "", chip: str = "") -> None:
        self._native = _core.Predictor(os.fspath(database), device, software_version, chip)

    def predict(
        self,
        kernel: str,
        shapes: Sequence[Sequence[int]] = (),
        dtype: object = None,
        cells: Mapping[str, object] | None = None,
    ) -> Prediction:
        """`shapes` are those of the inputs, and `cells` any other columns of the kernel type's table."""
        return self._native.predict(kernel, shapes, None if dtype is None else as_dtype(dtype), _as_text(cells))  # type: ignore[no-any-return]

    def predict_model(
        self,
        config: Path,
        batch: int,
        context: int,
        *,
        tp: int = 1,
        ep: int = 1,
        expert_tp: int = 0,
        dtype: object = None,
        expert_dtype: str = "",
        cache_dtype: str = "",
        link_gbps: float = 0,
        cells: Mapping[str, object] | None = None,
    ) -> ModelPrediction:
        """`config` is a Hugging Face config.json, or its folder."""
        floats, formats = _types(dtype, expert_dtype, cache_dtype)
        serving = batch, context, tp, ep, floats, link_gbps, _as_text(cells), expert_tp, formats
        return self._native.predict_model(os.fspath(config), *serving)  # type: ignore[no-any-return]

    def plan_serving(
        self,
        config: Path,
        chips: int = 0,
        prompt: int = 0,
        output: int = 0,
        *,
        ttft_ms: float = math.inf,
        tpot_ms: float = math.inf,
        prefill: Literal["together", "apart"] | None = None,
        layout: Layout | None = None,
        prefill_layout: Layout | None = None,
        dtype: object = None,
        expert_dtype: str = "",
        cache_dtype: str = "",
        chunk: int = 8192,
        memory_share: float = 0.9,
        draft_tokens: int = 0,
        acceptance: float = 0,
        link_gbps: float = 0,
        cells: Mapping[str, object] | None = None,
        rate: float = 0,
        trace: Path = "",
        top: int = 5,
    ) -> ServingPlan:
        """The arguments are the flags of `kernwright serving`."""
        if prefill not in {None, "together", "apart"}:
            raise ValueError(f'`prefill` may be "together" or "apart", not {prefill!r}')
        floats, formats = _types(dtype, expert_dtype, cache_dtype)
        goal = chips, prompt, output, ttft_ms, tpot_ms, None if prefill is None else prefill == "apart"
        engine = _sizes(layout), _sizes(prefill_layout), chunk, memory_share, draft_tokens, acceptance
        model = floats, link_gbps, _as_text(cells), formats
        native = self._native.plan_serving(os.fspath(config), *goal, *engine, rate, os.fspath(trace), top, *model)
        return ServingPlan(native)
