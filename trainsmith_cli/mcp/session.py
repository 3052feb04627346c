"""One client's hold on an episode. Each call is stored as a turn, and its answer is read back.

All that a client is told of the task and its jobs is what the episode stored for its agent.
"""

import asyncio
import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from temporalio.client import Client
from temporalio.service import RPCError

from trainsmith.episode.agent.prompt import answers_to
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.loop.baselines import MissingBaselines, shown_to
from trainsmith.models.tool_calls import ToolCall, assistant_message
from trainsmith.results.study.delivery import already_delivered
from trainsmith.results.study.findings import teach_findings
from trainsmith.runs.messages import TURN_SIGNAL, episode_workflow_id
from trainsmith.runs.presence import is_locked
from trainsmith.runs.records import SampledTurn
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.words import count, number
from trainsmith_cli.mcp.driver import LOCK_SECONDS, awaited_turn, lock_file, start_driver
from trainsmith_cli.output.scores import with_interval
from trainsmith_cli.output.text import job_line
from workers.client import running_server
from workers.connection import connect

_MOST_DRIVER_STARTS, _FEW_TURNS = 4, 20
_SIGNAL_SECONDS = 2
_DOING = {
    "waiting": "The episode is starting",
    "writing": "The episode is at work",
    "checking": "The job is being checked",
    "queued": "The job passed the check, and waits for a pod",
    "training": "The job is training",
    "scoring": "The trained model is being scored",
    "done": "The model's folder is being written",
}


class Session:
    """Plays the episode of one `teach` study for a client. One session at a time may hold it."""

    def __init__(self, home: Home, run: Run, folder: Path) -> None:
        self.run, self._home, self._folder, self._episode = run, home, folder, run.step(0)[0]
        self._hold = FileLock(lock_file(home, run, "client"), LOCK_SECONDS, thread_local=False)
        try:
            self._hold.acquire()
        except Timeout:
            raise UsageError(
                f"another client is playing {run.name}; choose another `out`"
            ) from None
        self._driver: subprocess.Popen[bytes] | None = None
        self._starts = 0
        # How many turns' answers the client has had. None until it has had the task.
        self._told: int | None = None
        self._unanswered, self._signalled = True, 0.0
        self._temporal: Client | None = None

    def close(self) -> None:
        """Let another client have the episode."""
        self._hold.release()

    def send(self, call: ToolCall | None) -> None:
        """Store a call as the agent's next turn. A turn with no call ends the episode."""
        episode = self._episode
        if (turn := awaited_turn(self.run, episode)) is None or self._told != turn:
            over = episode.result.find() is not None
            why = "the episode is over" if over else "an earlier call has yet to be answered"
            raise UsageError(f"{why}, so this one did nothing; call wait")
        if call is None and not any(played.dev.find() for played in episode.rounds()):
            raise UsageError("no job has trained a model yet; call submit_job")
        message = assistant_message("", [call] if call else [])
        most = self.run.config.agent.max_file_bytes
        # An edit holds a file's text twice, and JSON's quoting may double that.
        if len(json.dumps(message, ensure_ascii=False)) > 4 * most:
            raise UsageError(f"the call is too long; a file may have {most:,} bytes")
        sampled = SampledTurn(prompt=[], tokens=[], logprobs=[], cut_off=False, message=message)
        if not episode.turn(turn).sampled.claim(sampled):
            raise UsageError("another client took this turn; call wait")
        self._unanswered, self._signalled = True, 0.0

    async def look(self) -> str | None:
        """Keep the episode going. Return what the client is to be told, once it is its move."""
        if (answer := await asyncio.to_thread(self._answer)) is None:
            await self._signal()
        return answer

    def doing(self) -> str:
        """Say what the episode is busy with."""
        phase = self._episode.phase()
        if phase not in {"waiting", "checking", "training", "done"} and self._lacks_baselines():
            return "The untrained models are being scored, which takes minutes on a CPU"
        if phase == "writing" and awaited_turn(self.run, self._episode) is None and self._is_over():
            return "The rounds are over, and the best model is taking the final eval"
        progress = self._episode.progress.find() if phase == "training" else None
        return _DOING[phase] + (f", at {job_line(progress)}" if progress else "")

    def _answer(self) -> str | None:
        run, driven = self.run, self._is_driven()
        if not driven and run.state == "finished":
            best = teach_findings(run)["best"]
            if best is None or already_delivered(run, self._folder):
                return "\n\n".join([*self._news(len(self._episode.turns())), self._ending()])
        if not driven:
            self._drive()
        if (turn := awaited_turn(run, self._episode)) is None:
            return None
        self._unanswered = False
        left = run.config.agent.max_turns - turn
        warning = [f"You have {count(left, 'call')} left."] if left <= _FEW_TURNS else []
        return "\n\n".join([*self._news(turn), *warning])

    def _news(self, turns: int) -> list[str]:
        """The last answer. A new client is first given the task, and what came of each job."""
        episode, news = self._episode, []
        if self._told is None or not turns:
            news.append(f"Episode {self.run.name}. Its model will be in {self._folder}.")
            news += [message["content"] for message in episode.prompt.read().messages]
        for at in range(0 if self._told is None else max(0, turns - 1), turns):
            turn = episode.turn(at).read()
            if turn.verdict or at == turns - 1:
                told = "\n".join(message["content"] for message in answers_to(turn))
                news.append(told if self._told is not None else f"{turn.applied.calls}: {told}")
        self._told = turns
        return list(filter(None, news))

    def _ending(self) -> str:
        """Only figures: the wrong replies that `teach` prints are hidden or test rows."""
        if (best := teach_findings(self.run)["best"]) is None:
            return f"The episode is over, with no model: {self._episode.result.read().cause}"
        items, base = best["fresh_items"], best["base_model"]
        lines = [
            f"The episode is over. On {items:,} {best['fresh_source']}, the model of round "
            f"{best['round']} scores {with_interval(best['fresh'], items)}, and the untrained "
            f"{base} {number(best['fresh_untrained'][base])}.",
            None if best["better"] else "That is NO BETTER than the best untrained model.",
            self.run.sandbox_warning,
            f"The model, its job and its scores are in {self._folder}",
            "The README.md there says how to load and ask it.",
        ]
        return "\n".join(filter(None, lines))

    def _lacks_baselines(self) -> bool:
        own = self._episode.assignment
        return bool(MissingBaselines(self.run, [own]).places(shown_to(own)))

    def _is_over(self) -> bool:
        """Whether the agent has had its last turn."""
        last = self._told and self._episode.turn(self._told).find()
        return bool(last and (last.applied.stopped or (last.feedback and last.feedback.last)))

    def _is_driven(self) -> bool:
        starting = self._driver is not None and self._driver.poll() is None
        return starting or is_locked(lock_file(self._home, self.run, "driver"))

    def _drive(self) -> None:
        """Start the driver, unless the run has stopped. Its cause may quote a hidden item."""
        status, name = self.run.current_status(), self.run.name
        if status.by_user or status.state == "cancelled":
            raise TrainsmithError(f"the user stopped {name}; `trainsmith resume {name}` goes on")
        if self._starts and status.state in {"failed", "paused"}:
            at_cap = status.state == "paused" and not status.breaker
            raise TrainsmithError(
                f"{name} has {'reached its cap' if at_cap else 'stopped'}, and `trainsmith status "
                f"{name}` says why. Once that is put right, start_episode goes on with it"
            )
        if self._starts == _MOST_DRIVER_STARTS:
            raise TrainsmithError(f"{name} cannot go on; see {self._home.log('mcp')}")
        self._driver, self._starts = (
            start_driver(self._home, self.run, self._folder),
            self._starts + 1,
        )

    async def _signal(self) -> None:
        """Wake the workflow for a stored turn, again and again: it may not be running yet."""
        if not self._unanswered or time.monotonic() < self._signalled + _SIGNAL_SECONDS:
            return
        self._signalled, temporal = time.monotonic(), None
        workflow = episode_workflow_id(self.run.name, self._episode.assignment.id)
        with suppress(RPCError, TrainsmithError, TimeoutError):
            async with asyncio.timeout(_SIGNAL_SECONDS):
                if address := running_server(self._home):
                    client = self._temporal or await connect(address)
                    await client.get_workflow_handle(workflow).signal(TURN_SIGNAL)
                    temporal, self._unanswered = client, False
        self._temporal = temporal
