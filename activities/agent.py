"""The `agent` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.policies import Policies
from activities.running import Work, in_thread
from trainsmith.agent.turns import take_turn
from trainsmith.references import TurnEnd, TurnRef
from trainsmith.runs import Run
from trainsmith.store import Store


@dataclass(frozen=True)
class AgentActivities:
    store: Store
    policies: Policies

    @activity.defn
    async def agent_turn(self, ref: TurnRef) -> TurnEnd:
        def turn(work: Work) -> TurnEnd:
            run = Run(self.store, ref.run)
            policy = self.policies.of(run)
            return take_turn(run, run.episode(ref.episode), ref.turn, policy, work.interrupt)

        return await in_thread(turn, run=ref.run, episode=ref.episode)
