"""Loads a model, formats its prompts, samples from it and computes its logprobs.

- `loading` finds a model by name. The folders here are the bundled ones.
- `chat` turns messages into tokens, with `tool_calls` and `tool_template`. `qwen_chat` does so for
  Qwen agents.
- `decoding` samples, with a `kv_cache`, and `logprobs` scores for training. Both take `sequences`,
  and on a CPU use the faster forward pass of `lean_model`.

The sandbox's parent imports `tool_calls` and `tool_template`, so this file imports nothing.
"""
