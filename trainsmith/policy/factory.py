"""Chooses the policy that a run's settings name."""

from trainsmith.config import UNTRAINABLE
from trainsmith.errors import UsageError
from trainsmith.policy import Policy
from trainsmith.runs.run import Run


def open_policy(run: Run) -> Policy:
    """The run's trainable policy: on Tinker, or local."""
    run.refuse_if_agent_is_unclear()
    config = run.config
    if not config.agent.has_weights:
        raise UsageError(UNTRAINABLE)
    if config.agent.policy == "tinker":
        from trainsmith.policy.tinker.policy import TinkerPolicy

        return TinkerPolicy(run)
    from trainsmith.policy.local import LocalPolicy

    return LocalPolicy(run.store, f"{run.folder}/adapters", config.agent, config.chosen_seed)
