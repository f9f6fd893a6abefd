"""Sets `plan_serving` beside the measured deployments that AIConfigurator ships."""

import argparse
import csv
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import kernwright as kw

Row = dict[str, str]
# The rows name some models by other names than their configs have.
CONFIGS = {
    "meta-llama/Llama-3.1-70B": "meta-llama/Meta-Llama-3.1-70B",
    "meta-llama/Llama-3.1-8B-Instruct": "meta-llama/Meta-Llama-3.1-8B",
    "nvidia/Llama-3.1-8B-Instruct-FP8": "meta-llama/Meta-Llama-3.1-8B",
    "zhipuai/GLM-5": "zai-org/GLM-5-FP8",
}


class UnusableRowError(Exception):
    pass


@dataclass
class Answer:
    row: Row
    layout: kw.ServedLayout

    def error(self, figure: str) -> float:
        return float(getattr(self.layout, figure) / float(self.row[f"silicon_{figure}"]) - 1)

    def holds(self, figure: str) -> bool:
        low, high = getattr(self.layout, f"{figure}_interval")
        return bool(low <= float(self.row[f"silicon_{figure}"]) <= high)


def layout_of(row: Row, prefix: str, has_experts: bool) -> kw.Layout:
    def size(name: str, usual: str = "") -> int:
        if not (cell := row.get(prefix + name) or usual):
            raise UnusableRowError(f"it has no {name}")
        return round(float(cell))

    tp, groups = size("tp_size"), size("attention_dp_size", "1")
    ep, expert_tp = (size("moe_ep_size"), size("moe_tp_size")) if has_experts else (1, 0)
    if has_experts and tp * groups != ep * expert_tp:
        raise UnusableRowError("its parallel sizes contradict each other")
    dp, batch = groups * size("num_workers", "1"), size("batch_size")
    clients = re.search(r"silicon_concurrency=(\d+)", row["silicon_data_source"])
    if clients and prefix != "prefill_":
        batch = math.ceil(int(clients[1]) / dp)
    return kw.Layout(tp=tp, ep=ep, expert_tp=expert_tp, pp=size("pp_size", "1"), dp=dp, batch=batch)


def answer(predictor: kw.Predictor, configs: Path, row: Row) -> Answer:
    name = CONFIGS.get(row["model_path"], row["model_path"]).replace("/", "--")
    config = configs / f"{name}_config.json"
    text, is_apart = config.read_text(), row["mode"] == "disagg"
    has_experts = re.search(r'"(num|n_routed|num_local)_experts"', text) is not None
    # A quantised checkpoint knows its formats better than the row does. NVIDIA's own in FP8 have such a cache too.
    weights, experts = ("", "") if '"quantization_config"' in text else (row["gemm_quant_mode"], row["moe_quant_mode"])
    plan = predictor.plan_serving(
        config,
        prompt=int(row["isl"]),
        output=int(row["osl"]),
        prefill="apart" if is_apart else "together",
        layout=layout_of(row, "decode_" if is_apart else "", has_experts),
        prefill_layout=layout_of(row, "prefill_", has_experts) if is_apart else None,
        dtype=weights or None,
        expert_dtype=experts if has_experts else "",
        cache_dtype="fp8" if weights in {"fp8", "nvfp4"} and experts != "fp8_block" else "",
        memory_share=0.95,
    )
    if not plan.layouts:
        raise UnusableRowError(plan.reason.split(":")[0])
    return Answer(row, plan.layouts[0])


def print_line(name: str, answers: list[Answer]) -> None:
    cells = []
    for figure in ("tpot_ms", "ttft_ms"):
        errors = [each.error(figure) for each in answers]
        held = np.mean([each.holds(figure) for each in answers])
        cells += [f"{np.median(np.abs(errors)):.1%}", f"{np.median(errors):+.0%}", f"{held:.0%}"]
    print(f"| {name} | {len(answers)} |", " | ".join(cells), "|")


def answers_for(core: Path, databases: dict[str, Path]) -> tuple[list[Answer], Counter[str]]:
    with (core / "systems/silicon_sample.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["system"] in databases]
    answers, left_out = [], Counter[str]()
    for device, engine in sorted({(row["system"], row["backend"]) for row in rows}):
        predictor = kw.Predictor(databases[device], device, software_version=engine)
        for row in rows:
            try:
                if (row["system"], row["backend"]) == (device, engine):
                    answers.append(answer(predictor, core / "model_configs", row))
            except (UnusableRowError, kw.Error) as error:
                left_out[str(error)] += 1
    return answers, left_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", type=Path, help="the folder aiconfigurator_core")
    parser.add_argument("databases", nargs="+", metavar="DEVICE=FILE", help="into which its tables were imported")
    arguments = parser.parse_args()
    databases = {device: Path(file) for device, file in (each.split("=", 1) for each in arguments.databases)}
    answers, left_out = answers_for(arguments.core, databases)
    groups = defaultdict(list)
    for each in answers:
        groups[" ".join(each.row[name] for name in ("model_path", "system", "backend", "mode"))].append(each)
    print("| deployments | rows | each token: error | bias | held | first token: error | bias | held |\n|" + "---|" * 8)
    for name, members in sorted(groups.items()):
        print_line(name, members)
    print_line("all", answers)
    for reason, count in left_out.most_common():
        print(f"left out {count}: {reason}")


if __name__ == "__main__":
    main()
