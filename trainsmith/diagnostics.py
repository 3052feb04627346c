"""The figures that show whether a step was healthy, from what its episodes stored."""

from collections.abc import Collection

from trainsmith.episodes import StoredEpisode
from trainsmith.groups import rewarded_groups
from trainsmith.records import Diagnostics, Tokens
from trainsmith.runs import Run
from trainsmith.scores import mean


def diagnose(run: Run, step: int, batch: Collection[StoredEpisode]) -> tuple[Diagnostics, int]:
    """All but what the trainer reports; and how many sampled tokens `batch` holds."""
    groups = [[member.reward for member in group] for group in rewarded_groups(run, step)]
    whole = [group for group in groups if len(group) >= run.config.tasks.group_floor]
    trained = {episode.folder for episode in batch}
    tokens, surprise, in_batch = Tokens(), 0.0, 0
    for episode in run.step(step):
        usage = episode.usage()
        tokens += usage.tokens
        surprise -= usage.logprob
        if episode.folder in trained:
            # The last token is only a target.
            tokens += Tokens(trained=usage.length - 1)
            in_batch += usage.tokens.sampled
    has_logprobs = tokens.sampled and run.config.agent.policy != "openai"
    diagnostics = Diagnostics(
        mean_reward=mean(reward for group in groups for reward in group),
        groups=len(groups),
        tied_groups=sum(len(set(group)) == 1 for group in whole),
        short_groups=len(groups) - len(whole),
        tokens=tokens,
        entropy=surprise / tokens.sampled if has_logprobs else None,
    )
    return diagnostics, in_batch
