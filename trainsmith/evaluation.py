"""The hidden eval. Items, tools and answers stay here; the model is asked only for tokens."""

from collections.abc import Sequence

from trainsmith.chat import ChatFormat
from trainsmith.config import EvalConfig
from trainsmith.records import Score
from trainsmith.seeds import derive_seed
from trainsmith.sequences import Generate, Prompt
from trainsmith.tasks import Item, Task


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
    items, total = [item.attempt() for item in items], 0.0
    for start in range(0, len(items), config.batch_size):
        going = {
            number: chat.prompt([{"role": "user", "content": item.question}], tools)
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
                item, reply = items[prompt.key], chat.parse(completion.tokens)
                if reply.calls:
                    results = [
                        {"role": "tool", "content": task.call(item, call.name, call.arguments)}
                        for call in reply.calls
                    ]
                    told = chat.continuation(completion.tokens, results)
                    going[prompt.key] = prompt.tokens + completion.tokens + told
                elif not completion.cut_off:
                    total += task.score(item, reply.content)
    return Score(score=total / len(items), items=len(items))
