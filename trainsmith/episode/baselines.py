"""The untrained scores that an episode reads. It may begin before they are measured.

Whatever reads a missing one raises `Unmeasured`, and the episode's workflow then waits. So nothing
here may be required under a lease, where it could wait for the very pod that it holds.
"""

from contextlib import suppress

from trainsmith.episode.eval_sets import FRESH, dev_set_of, eval_set_for, eval_set_of
from trainsmith.errors import Unmeasured
from trainsmith.runs.episodes import StoredEpisode


def shown_baselines(episode: StoredEpisode) -> dict[str, float]:
    """Return the scores that the job's author may see: with several rounds, those on dev."""
    opening, own = episode.prompt.read(), episode.assignment
    if own.rounds > 1:
        return opening.dev_baselines or dev_set_of(own).baselines(episode.store)
    return opening.baselines or eval_set_of(own).baselines(episode.store)


def record_baselines(episode: StoredEpisode) -> None:
    """Copy its baselines into the episode's own records, which outlast the cached scores."""
    own, store = episode.assignment, episode.store
    if (opening := episode.prompt.find()) and not opening.baselines:
        scores = {"baselines": eval_set_of(own).baselines(store)}
        if own.rounds > 1:
            scores["dev_baselines"] = shown_baselines(episode)
        episode.prompt.write(opening.model_copy(update=scores))
    if (trained := episode.trained_model.find()) and not trained.untrained:
        fresh = eval_set_for(own.config, own.family, own.variant, FRESH).baselines(store)
        episode.trained_model.write(trained.model_copy(update={"untrained": fresh}))


def record_any_baselines(episode: StoredEpisode) -> None:
    """Do the same for an episode that was lost, and is given its result with or without them."""
    with suppress(Unmeasured):
        record_baselines(episode)
