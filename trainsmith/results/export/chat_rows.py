"""An episode as one chat row in OpenAI's form, on which a smaller agent can be warmed up."""

from typing import Any

from trainsmith.config import FIXED_JOBS
from trainsmith.episode.agent.messages import Message, exchange, read_message
from trainsmith.episode.agent.prompt import answers_to
from trainsmith.episode.agent.tools import SCHEMAS
from trainsmith.models.chat import as_functions
from trainsmith.models.tool_calls import Reply, assistant_message
from trainsmith.policy.formats import agent_chat
from trainsmith.runs.episodes import StoredEpisode

# An MCP client stops with a tool of its own, where every other agent says so in words.
_STOP = "I stop here."


def chat_row(episode: StoredEpisode) -> dict[str, Any] | None:
    """Return the conversation up to the agent's last reply, or None if no agent spoke.

    Its thinking is left out, and so is a call that could not be read, with its error.
    """
    turns = [] if episode.assignment.entrant in FIXED_JOBS else episode.turns()
    messages: list[Message] = list(episode.prompt.read().messages) if turns else []
    length = 0
    for number, turn in enumerate(turns):
        reply, answers = _reply(episode, number), answers_to(turn)
        if reply.attempts:
            # The last answer is missing if the episode failed while its job was being checked.
            pairs = zip(reply.attempts, [*answers, {"role": "tool", "content": ""}], strict=False)
            answers = [answer for attempt, answer in pairs if attempt in reply.calls]
            if not answers:
                continue
        content = reply.content or (_STOP if turn.applied.stopped else "")
        length = len(messages) + 1
        messages += exchange(assistant_message(content, reply.calls), answers, len(messages))
    if not length:
        return None
    return {"messages": messages[:length], "tools": as_functions(SCHEMAS)}


def _reply(episode: StoredEpisode, number: int) -> Reply:
    turn = episode.turn(number).sampled.read()
    if turn.message is not None:
        return read_message(turn.message)[0]
    return agent_chat(episode.assignment.config.agent).parse(turn.tokens)
