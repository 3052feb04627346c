"""The `agent` queue, and `agent-hosted`, which takes many turns at once."""

from dataclasses import dataclass

from temporalio import activity

from activities.episodes import open_episode
from activities.policies import Policies
from activities.running import Work, in_thread
from trainsmith.agent.turns import take_turn
from trainsmith.references import TurnEnd, TurnRef, TurnReport
from trainsmith.store import Store


@dataclass(frozen=True)
class AgentActivities:
    store: Store
    policies: Policies

    @activity.defn
    async def agent_turn(self, ref: TurnRef) -> TurnReport | TurnEnd:
        """Only the end, if there were no calls to report."""

        def turn(work: Work) -> TurnReport | TurnEnd:
            run, episode = open_episode(self.store, ref)
            end = take_turn(run, episode, ref.turn, self.policies.voice_of(run), work.interrupt)
            applied = episode.turn(ref.turn).applied.find()
            return TurnReport(end=end, calls=applied.calls) if applied and applied.calls else end

        return await in_thread(turn)
