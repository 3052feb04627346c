"""Chooses the agent's chat format."""

import threading
from typing import get_args

from trainsmith.config import AgentConfig, ChatName
from trainsmith.models.chat import Chat
from trainsmith.models.loading import load_chat, load_tokenizer

# Forty turns start at once, and each would otherwise load a tokenizer of its own.
_LOADING = threading.Lock()


def hub_name(config: AgentConfig) -> str:
    """The agent's model as the Hub names it, without a Tinker suffix such as `:peft:262144`."""
    return config.model.partition(":")[0] if config.policy == "tinker" else config.model


def format_name(config: AgentConfig) -> str:
    """The name of the agent's chat format, with `auto` worked out from its tokenizer."""
    if config.chat_format != "auto":
        return config.chat_format
    template = str(load_tokenizer(_tokenizer(config)).chat_template)
    if "<tool_call>" not in template:
        return "template"
    from renderers.base import MODEL_RENDERER_MAP

    known = MODEL_RENDERER_MAP.get(hub_name(config))
    if known in get_args(ChatName):
        return str(known)
    return "qwen3.6" if "<|im_start|>" in template and "<function=" in template else "template"


def agent_chat(config: AgentConfig) -> Chat:
    """Load the agent's chat format."""
    with _LOADING:
        name = format_name(config)
        if name == "template":
            return load_chat(_tokenizer(config), show_examples=False)
        from trainsmith.models.qwen_chat import load_qwen_chat

        return load_qwen_chat(_tokenizer(config), name, config.thinking)


def _tokenizer(config: AgentConfig) -> str:
    return config.tokenizer or hub_name(config)
