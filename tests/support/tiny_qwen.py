"""A tiny random Qwen3, with a chat template of our own that has the habits of Qwen's."""

import json

from renderers.qwen3 import _TOOLS_FOOTER, _TOOLS_HEADER
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests.support.qwen_stand_in import save_tokenizer

# It prints a tool as it is given, fails on a null content, and drops earlier turns' empty thought.
TEMPLATE = r"""
{%- macro turn(role, text) -%}{{ "<|im_start|>" + role + "\n" + text + "<|im_end|>\n" }}
{%- endmacro -%}
{%- set system = [messages[0].content] if messages[0].role == "system" else [] -%}
{%- set rest = messages[system | length:] -%}
{%- if tools -%}
  {%- set system = system + [HEADER + "\n" + tools | map("tojson") | join("\n") + FOOTER] -%}
{%- endif -%}
{{ turn("system", system | join("\n\n")) if system else "" }}
{%- set held = namespace(parts=[]) -%}
{%- for message in rest -%}
  {%- if message.role == "tool" -%}
    {%- set part = "<tool_response>\n" + message.content + "\n</tool_response>" -%}
    {%- set held.parts = held.parts + [part] -%}
  {%- else -%}
    {%- set held.parts = [message.content] if message.content | length else [] -%}
  {%- endif -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set given = call.function.arguments -%}
    {%- set part = '{"name": ' + call.function.name | tojson + ', "arguments": '
      + (given if given is string else given | tojson) + "}" -%}
    {%- set held.parts = held.parts + ["<tool_call>\n" + part + "\n</tool_call>"] -%}
  {%- endfor -%}
  {%- if message.role != "tool" or loop.last or loop.nextitem.role != "tool" -%}
    {{ turn(message.role | replace("tool", "user"), held.parts | join("\n")) }}
    {%- set held.parts = [] -%}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{ "<|im_start|>assistant\n" + ("<think>\n\n</think>\n\n" if enable_thinking is false else "") }}
{%- endif -%}
""".replace("HEADER", json.dumps(_TOOLS_HEADER)).replace("FOOTER", json.dumps(_TOOLS_FOOTER))


def save_qwen(folder):
    tokenizer = AutoTokenizer.from_pretrained(save_tokenizer(folder))
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "head_dim": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model("qwen3", vocab_size=len(tokenizer), **sizes, **heads)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
