"""What a run or a study has found, as tables."""

from collections import Counter
from collections.abc import Iterable, Iterator

from trainsmith.results.study.comparison import MEASURES
from trainsmith.results.study.findings import TREND_STEPS, Json
from trainsmith.results.transcript import long_rows_line
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.run import Run
from trainsmith.runs.scores import chose_best_base, mean, unchanged
from trainsmith.utils.words import count, number
from trainsmith_cli.output.scores import breakdown_parts, with_interval
from trainsmith_cli.output.text import table

_MEASURES_LEGEND = (
    "validity: the share of episodes whose job passed the probe.\n"
    "quality: that term of the reward, over valid jobs alone. post: the trained models' score.\n"
    "best_base: the share that chose the base model with the best untrained score."
)
_STEPS_LEGEND = (
    "reward: the mean. unchanged: the most that a valid job earns by changing nothing.\n"
    "best_pre, post: the hidden score of the best untrained model, and of the trained ones.\n"
    "best_base: the share of episodes that chose the base model with the best untrained score."
)


def findings_text(run: Run, found: Json) -> str:
    """The tables for any kind of run. `found` is the run's `findings`."""
    kind = run.config.study.kind
    if kind == "train":
        return "\n\n".join(
            [
                steps_table(run),
                *_trend(found["trend"]),
                *_held_out(found["held_out"]),
                *_sft_table(found["sft"]),
            ]
        )
    return {"eval": comparison_text, "teach": teach_text, "baseline": baseline_text}[kind](found)


def comparison_text(found: Json) -> str:
    """An `eval`'s entrants, and their paired differences."""
    entrants = found["entrants"].items()
    parts = [
        f"Each gets the same {count(found['tasks'], 'task')} of {', '.join(found['families'])}, "
        "with the same seeds.",
        table(
            ("entrant", "episodes", *MEASURES),
            ([name, own["reward"]["n"], *_means(own)] for name, own in entrants),
        ),
        "Paired differences, with their 95% intervals and numbers of pairs:",
        _differences(found["differences"], ("reward", "validity", "quality")),
    ]
    if len(found["families"]) > 1:
        rows = (
            [family, *(number(own["reward"]["mean"]) for own in within["entrants"].values())]
            for family, within in found["families"].items()
        )
        parts += ["Mean reward by family:", table(("family", *found["entrants"]), rows)]
    if found["lost"]:
        parts.append(f"Left out: {count(found['lost'], 'episode')} lost to the infrastructure.")
    return "\n\n".join([*parts, _MEASURES_LEGEND])


def teach_text(found: Json) -> str:
    """A `teach`'s attempts, and how good the best model is."""
    rows = (
        [each["id"], each["outcome"], each["base_model"] or "-", number(each["post"])]
        for each in found["attempts"]
    )
    text = table(("attempt", "outcome", "base_model", "post"), rows)
    if not (best := found["best"]):
        return text
    before, items = best["fresh_untrained"], best["fresh_items"]
    chosen = f"The best is {best['id']}. " if len(found["attempts"]) > 1 else ""
    if any(each["best_round"] for each in found["attempts"]):
        chosen += f"Its model is that of round {best['round']}. "
    verdict = (
        f"{chosen}On {items:,} {best['fresh_source']} it scores "
        f"{with_interval(best['fresh'], items)}, and the untrained {best['base_model']} "
        f"{number(before[best['base_model']])}."
    )
    if not best["better"]:
        verdict += (
            f"\nThat is NO BETTER than the best untrained model: {number(max(before.values()))}."
        )
    if best["long_rows"]:
        verdict += f"\n{long_rows_line(best['long_rows'])}"
    if best["unread_rows"]:
        verdict += (
            f"\nThe job never reached {count(best['unread_rows'], 'training row')}. To use more, "
            "raise job.max_trained_tokens or job.max_dataset_rows."
        )
    details = breakdown_parts(best["constant"], best["labels"], found["wrong"])
    return "\n\n".join([text, verdict, *details])


def baseline_text(found: Json) -> str:
    """The untrained models' scores on each family."""
    families = found["families"]
    if not families:
        return "No baseline has been measured yet."
    rows = []
    for family, own in families.items():
        bests = [max(task["scores"].values()) for task in own["tasks"]]
        size = f"{len(bests)} x {own['tasks'][0]['items']}"
        spread = f"{number(min(bests))} to {number(max(bests))}"
        scores = map(number, (*own["scores"].values(), own["best"]))
        rows.append([family, size, *scores, spread, number(own["aim"])])
    models = next(iter(families.values()))["scores"]
    return (
        f"{table(('family', 'tasks x items', *models, 'best', 'best by task', 'aim'), rows)}\n"
        f"Hidden scores at the {found['level']} level. aim: what the full level's best should be."
    )


def _trend(trend: Json | None) -> Iterator[str]:
    if trend is None:
        return
    names, first, last = ("unchanged", *MEASURES), trend["first"], trend["last"]
    rows = [
        [f"{own['from_step']} to {own['from_step'] + trend['steps'] - 1}"]
        + [number(own[name]) for name in names]
        for own in (first, last)
    ]
    changes = (
        "-" if None in (first[name], last[name]) else f"{last[name] - first[name]:+.3f}"
        for name in names
    )
    yield table(("steps", *names), [*rows, ["change", *changes]])


def _held_out(checks: list[Json]) -> Iterator[str]:
    if not checks:
        return
    rows = (
        [
            each["step"],
            each["means"]["reward"]["n"],
            number(each["unchanged"]),
            *_means(each["means"]),
            _interval(each["gain"]["reward"]) if each["gain"] else "-",
        ]
        for each in checks
    )
    header = ("after steps", "episodes", "unchanged", *MEASURES, "gain in reward (95%)")
    yield f"Held out, and in no update:\n{table(header, rows)}"


def _sft_table(references: list[Json]) -> Iterator[str]:
    if not references:
        return
    names = ("reward", "post", "agent_reward", "agent_post")
    rows = ([each["family"], *(number(each[name]) for name in names)] for each in references)
    yield (
        f"The sft job, which is the bar to clear, beside the agent's last {TREND_STEPS} steps:\n"
        + table(("family", "sft reward", "sft post", "agent reward", "agent post"), rows)
    )


def _means(estimates: Json) -> list[str]:
    return [number(estimates[name]["mean"]) for name in MEASURES]


def _differences(pairs: Iterable[Json], names: tuple[str, ...]) -> str:
    rows = (
        [f"{pair['first']} - {pair['second']}", *(_interval(pair[name]) for name in names)]
        for pair in pairs
    )
    return table(("", *names), rows)


def _interval(found: Json) -> str:
    if found["mean"] is None:
        return "-"
    ends = "" if found["low"] is None else f" [{found['low']:+.3f}, {found['high']:+.3f}]"
    return f"{found['mean']:+.3f}{ends} n={found['n']}"


def outcomes(results: Iterable[EpisodeResult]) -> str:
    """How many episodes ended each way, as in `36 trained, 4 job_failed`."""
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{amount} {outcome}" for outcome, amount in counts.most_common())


def steps_table(run: Run) -> str:
    """A row for each finished step, beside the reward of a job that changes nothing."""
    rows = [
        [
            step,
            number(mean(result.reward for result in results)),
            number(unchanged(run.config.reward, results)),
            number(mean(result.best_pre for result in results if result.post is not None)),
            number(mean(result.post for result in results)),
            number(mean(map(chose_best_base, results))),
            sum(result.attempts > 1 for result in results),
            outcomes(results),
        ]
        for step in range(run.steps_done)
        if (results := run.results(step))
    ]
    header: tuple[str, ...] = ("step", "reward", "unchanged", "best_pre", "post", "best_base")
    header += ("resubmitted", "outcomes")
    return f"{table(header, rows)}\n{_STEPS_LEGEND}" if rows else "No step has finished yet."
