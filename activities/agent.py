"""The `agent` queue, and `agent-hosted`, which takes many turns at once."""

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
            voice = self.policies.voice_of(run)
            return take_turn(run, run.episode(ref.episode), ref.turn, voice, work.interrupt)

        return await in_thread(turn, run=ref.run, episode=ref.episode)
