"""The hidden eval. Items, tools and answers stay here; the model is asked only for tokens."""

from collections.abc import Sequence

from trainsmith.chat import ChatFormat
from trainsmith.config import EvalConfig
from trainsmith.records import Score, ScoredReply
from trainsmith.seeds import derive_seed
from trainsmith.sequences import Generate, Prompt
from trainsmith.tasks import Item, Task
from trainsmith.tool_calls import parse_reply


def evaluate(
    task: Task,
    items: Sequence[Item],
    chat: ChatFormat,
    generate: Generate,
    config: EvalConfig,
    seed: int,
) -> Score:
    """An item that runs out of turns, tokens or context scores 0.

    Each item's random draws depend only on `seed`, so two models differ by their weights alone.
    """
    tools = [tool.schema() for tool in task.tools]
    items, replies, scores = (
        [item.attempt() for item in items],
        [""] * len(items),
        [0.0] * len(items),
    )
    for start in range(0, len(items), config.batch_size):
        going = {
            number: chat.prompt(item.messages, item.tools or tools)
            for number, item in enumerate(items[start : start + config.batch_size], start)
        }
        for turn in range(task.max_calls + 1 + config.spare_turns):
            prompts = [
                Prompt(
                    number,
                    tokens,
                    min(room, config.max_turn_tokens),
                    derive_seed(seed, number, turn),
                )
                for number, tokens in going.items()
                if (room := config.max_context_tokens - len(tokens)) > 0
            ]
            going = {}
            for prompt, completion in zip(
                prompts, generate(prompts) if prompts else [], strict=True
            ):
                item, text = items[prompt.key], chat.text(completion.tokens)
                reply, replies[prompt.key] = parse_reply(text), text
                if reply.calls and tools:
                    results = [
                        {"role": "tool", "content": task.call(item, call.name, call.arguments)}
                        for call in reply.calls
                    ]
                    told = chat.continuation(completion.tokens, results)
                    going[prompt.key] = prompt.tokens + completion.tokens + told
                elif not completion.cut_off:
                    # Where no tool can be run, a call is part of the answer.
                    answer = text if reply.attempts and not tools else reply.content
                    scores[prompt.key] = task.score(item, answer)
    scored = [
        ScoredReply(question=item.question, answer=str(item.answer), reply=reply, score=score)
        for item, reply, score in zip(items, replies, scores, strict=True)
    ]
    return Score(score=sum(scores) / len(items), items=len(items), replies=scored)
