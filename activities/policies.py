"""Keeps each run's policy loaded between activities."""

from collections.abc import Hashable

from trainsmith.episode.agent.turns import Agent, McpAgent, TokenAgent
from trainsmith.policy import Policy
from trainsmith.policy.factory import open_policy
from trainsmith.runs.run import Run
from trainsmith.utils.recent import Recent

# A local policy holds a model. A hosted one holds only sessions, and its live training client.
_KEPT_LOCAL, _KEPT_HOSTED = 2, 32


class Policies:
    """A cache of the policies that this worker has used lately."""

    def __init__(self) -> None:
        self._local, self._hosted = Recent[Policy](_KEPT_LOCAL), Recent[Policy](_KEPT_HOSTED)
        self._endpoints = Recent[Agent](_KEPT_HOSTED)

    def of(self, run: Run) -> Policy:
        """Return the run's policy, and load it if need be."""
        recent = self._local if run.config.agent.policy == "local" else self._hosted
        return recent.get(_key(run), lambda: open_policy(run))

    def agent_of(self, run: Run) -> Agent:
        """Return what takes the run's turns: its policy, its endpoint or its MCP client."""
        if run.config.agent.policy == "mcp":
            return McpAgent()
        if run.config.agent.policy == "openai":
            return self._endpoints.get(_key(run), lambda: _open_endpoint(run))
        return TokenAgent(self.of(run))


def _open_endpoint(run: Run) -> Agent:
    from trainsmith.episode.agent.endpoint import EndpointAgent
    from trainsmith.policy.endpoint import EndpointPolicy

    return EndpointAgent(EndpointPolicy(run))


def _key(run: Run) -> Hashable:
    """With the settings that a resume may change and a policy reads."""
    return run.uid, run.config.retry.patience_seconds, run.config.endpoint
