"""A run's diagnostics, spend and waits, as fields and as text."""

import time
from typing import Any

from trainsmith.billing.prices import cost
from trainsmith.runs.run import Run
from trainsmith_cli.text import count, duration, number, table

_HEADER = ("step", "kl", "entropy", "tied", "short", "prefill", "sampled", "trained", "usd", "note")
_LEGEND = (
    "kl: the sampler's logprob less the trainer's, per token. tied: the share of groups with one\n"
    "reward. short: groups that lost too many episodes. prefill, sampled, trained: tokens."
)


def step_diagnostics(run: Run) -> list[dict[str, Any]]:
    rows = []
    for step in range(run.steps_done):
        update = run.update(step).read()
        if found := update.diagnostics:
            rows.append(
                {
                    "step": step,
                    **found.model_dump(),
                    "tied_share": found.tied_groups / found.groups if found.groups else 0.0,
                    "max_logprob_gap": update.max_logprob_gap,
                    "updated": update.updated,
                    "spent_usd": cost(run.config, found.tokens),
                }
            )
    return rows


def diagnostics_table(steps: list[dict[str, Any]]) -> str:
    rows = (
        [
            step["step"],
            "-" if step["kl"] is None else f"{step['kl']:.1e}",
            number(step["entropy"]),
            f"{step['tied_share']:.0%}",
            step["short_groups"],
            *(f"{step['tokens'][kind]:,}" for kind in ("prefill", "sampled", "trained")),
            "-" if step["spent_usd"] is None else f"{step['spent_usd']:.2f}",
            _note(step),
        ]
        for step in steps
    )
    return f"{table(_HEADER, rows)}\n{_LEGEND}"


def _note(step: dict[str, Any]) -> str:
    if step["over_max_kl"]:
        return "no update: over agent.max_kl"
    return "resumed" if step["resumed"] else "" if step["updated"] else "no update"


def waiting(run: Run) -> dict[str, Any] | None:
    waits = run.waits.current()
    if not waits:
        return None
    return {
        "provider": waits[0].provider,
        "requests": len(waits),
        "seconds": round(time.time() - waits[0].since),
        "reason": next((wait.reason for wait in waits if wait.reason), None),
    }


def waiting_line(wait: dict[str, Any]) -> str:
    reason = f": {wait['reason']}" if wait["reason"] else ""
    how_long, requests = duration(wait["seconds"]), count(wait["requests"], "request")
    return f"waiting {how_long} for {wait['provider']} ({requests}){reason}"
