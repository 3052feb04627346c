"""`trainsmith plan`: forecast a run's cost and time."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from pydantic import ValidationError
from typer import Option

from trainsmith.billing.forecast import (
    Assumptions,
    Estimate,
    at_the_limits,
    estimate,
    reserve_per_pod,
)
from trainsmith.billing.prices import UNKNOWN_PRICES
from trainsmith.compute.runpod.offers import offers, pod_rate
from trainsmith.config import RunConfig
from trainsmith.errors import ProviderDown, UsageError
from trainsmith.settings import resolve
from trainsmith.utils.toml import suggestion
from trainsmith.utils.words import count
from trainsmith_cli.options import (
    Cap,
    ConfigArgument,
    JsonObject,
    Overrides,
    Preset,
    Seed,
    Steps,
    chosen_settings,
)
from trainsmith_cli.output.text import gpus_of, plain, table, usd


def plan_command(
    config_file: ConfigArgument = None,
    steps: Steps = None,
    assume: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Change an assumption; repeat for more.")
    ] = None,
    gpu_price: Annotated[
        float | None, Option(metavar="USD", help="A GPU's price an hour. Default: Runpod's.")
    ] = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
    cap: Cap = None,
    as_json: JsonObject = False,
) -> int:
    """Forecast a run's cost and time. It spends nothing."""
    config = resolve(chosen_settings(config_file, overrides, preset, seed, steps=steps, cap=cap))
    assumed = _assumptions(assume or [])
    usual, dearest, source = _pod_rates(config, gpu_price)
    cases = {
        "expected": estimate(config, assumed, usual),
        "at the limits": estimate(config, at_the_limits(config, assumed), dearest),
    }
    if as_json:
        fields = {
            name.replace(" ", "_"): asdict(case) | {"tokens": dict(case.tokens), "usd": case.usd}
            for name, case in cases.items()
        }
        print(json.dumps(fields | {"assumptions": assumed.model_dump(), "pod_usd_per_hour": usual}))
        return 0
    size = config.tasks.per_step * config.tasks.group_size
    print(f"{count(config.steps, 'step')} of {count(size, 'episode')}, preset {config.preset}\n")
    header = (
        "",
        "hours",
        "pod hours",
        "prefill",
        "sampled",
        "trained",
        "Runpod",
        "endpoint" if config.agent.policy == "openai" else "Tinker",
        "total",
    )
    print(table(header, ([name, *_row(case)] for name, case in cases.items())))
    print(plain("\n".join(["", source, *_notes(config, cases["expected"], usual)])))
    print(
        "\nAssumptions, which are guesses for the cloud preset. Change one with --assume KEY=VALUE:"
    )
    known = Assumptions.model_fields
    print(table(("key", "value", ""), ([k, f"{v:g}", known[k].description] for k, v in assumed)))
    return 0


def _assumptions(given: list[str]) -> Assumptions:
    values = {key.strip(): text.strip() for key, _, text in (g.partition("=") for g in given)}
    for key in values.keys() - Assumptions.model_fields.keys():
        hint = suggestion(key, Assumptions.model_fields)
        raise UsageError(f"--assume {key[:60]}: no such assumption.{hint}")
    try:
        return Assumptions.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"--assume {problem['loc'][0]}: {problem['msg']}") from None


def _pod_rates(config: RunConfig, price: float | None) -> tuple[float | None, float | None, str]:
    """A pod's hourly price with the first choice of GPU and the dearest, and their source."""
    if config.compute.provider != "runpod":
        return 0.0, 0.0, "Jobs train on this machine, free of charge."
    pods = f"Up to {count(config.compute.pods, 'pod')} with {gpus_of(config.compute)}"
    if price is not None:
        if not 0 < price < 1000:
            raise UsageError("--gpu-price is in US dollars an hour, above 0")
        rate = pod_rate(config, price)
        return rate, rate, f"{pods}, at {usd(rate)} an hour by --gpu-price."
    try:
        first, *_ = found = offers(config)
    except (ProviderDown, OSError) as error:
        return None, None, f"{pods}. Their price is unknown: {error}. Or give --gpu-price."
    dearest = max(offer.usd_per_hour for offer in found)
    source = f"{first.gpu} at {usd(first.usd_per_hour)} an hour; at the limits, {usd(dearest)}"
    return first.usd_per_hour, dearest, f"{pods}: {source}. Prices are from Runpod's catalog."


def _row(case: Estimate) -> list[str]:
    tokens = (case.tokens.prefill, case.tokens.sampled, case.tokens.trained)
    agent = case.endpoint_usd if case.tinker_usd == 0 else case.tinker_usd
    return [
        *(f"{hours:,.1f}" for hours in (case.hours, case.pod_hours)),
        *(f"{amount / 1e6:,.1f}M" for amount in tokens),
        *map(usd, (case.runpod_usd, agent, case.usd)),
    ]


def _notes(config: RunConfig, expected: Estimate, rate: float | None) -> Iterator[str]:
    if expected.tinker_usd is None:
        yield f"Tinker's cost is unknown: {UNKNOWN_PRICES['tinker']}."
    if expected.endpoint_usd is None:
        yield f"The endpoint's cost is unknown: {UNKNOWN_PRICES['endpoint']}."
    held = config.compute.pods * reserve_per_pod(config, rate) if rate else 0.0
    if held:
        yield f"A full pool reserves up to {usd(held)} ahead. Leave that much room under the cap."
    if (cap := config.budget.usd) and expected.usd:
        reach = int(config.steps * min(1, cap / expected.usd))
        enough = (
            "covers the expected cost"
            if reach == config.steps
            else f"lasts about {count(reach, 'step')}"
        )
        yield f"The cap of {usd(cap)} {enough}."
