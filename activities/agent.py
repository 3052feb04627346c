"""The `agent` queue, and `agent-hosted`, which takes many turns at once."""

from dataclasses import dataclass

from temporalio import activity

from activities.access import Access
from activities.episodes import work_on_episode
from activities.policies import Policies
from activities.running import Work
from trainsmith.episode.agent.turns import take_turn
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import TurnRef, TurnReport
from trainsmith.runs.run import Run


@dataclass(frozen=True)
class AgentActivities:
    """The activities that sample from the agent."""

    access: Access
    policies: Policies

    @activity.defn
    async def agent_turn(self, ref: TurnRef) -> TurnReport:
        """Stop 1: have the agent take one turn."""

        def turn(run: Run, episode: StoredEpisode, work: Work) -> TurnReport:
            end = take_turn(run, episode, ref.turn, self.policies.agent_of(run), work.interrupt)
            applied = episode.turn(ref.turn).applied.find()
            return TurnReport(end=end, calls=applied.calls if applied else "")

        return await work_on_episode(self.access, ref, turn)
