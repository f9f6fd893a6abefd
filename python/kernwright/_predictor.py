"""Latencies from a performance database."""

import os
from collections.abc import Mapping, Sequence

from kernwright import _core
from kernwright._dtypes import as_dtype
from kernwright._results import ModelPrediction, Prediction
from kernwright._tools import Path


def _as_text(cells: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (cells or {}).items()}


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
        dtype: object = None,
        link_gbps: float = 0,
        cells: Mapping[str, object] | None = None,
    ) -> ModelPrediction:
        """`config` is a Hugging Face config.json, or its folder."""
        serving = batch, context, tp, ep, None if dtype is None else as_dtype(dtype), link_gbps, _as_text(cells)
        return self._native.predict_model(os.fspath(config), *serving)  # type: ignore[no-any-return]
