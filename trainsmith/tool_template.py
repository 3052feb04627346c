"""Gives tools to a chat template that has none, by rewriting the messages before it sees them.

It is a template itself, so a model that `teach` hands back can carry it.
"""

from trainsmith.tool_calls import CLOSE, OPEN, SHAPE

# A model of 135M parameters never makes a call from a description alone, so it is shown two. An
# agent is not, since each of these stops after one call.
_PREAMBLE = """
{%- set frame = namespace(messages=[], system=[], lines=[], shown=[]) -%}
{%- macro as_call(name, arguments) -%}
  <OPEN>{"name": {{ name | tojson }}, "arguments": {{
    arguments if arguments is string else arguments | tojson }}}<CLOSE>
{%- endmacro -%}
{%- macro as_result(text) -%}<tool_response>{{ text }}</tool_response>{%- endmacro -%}

{%- for message in messages -%}
  {%- set turn = namespace(role=message.role, text=message.content or "") -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set turn.text = turn.text ~ as_call(call.function.name, call.function.arguments) -%}
  {%- endfor -%}
  {%- if turn.role == "tool" -%}
    {%- set turn.role, turn.text = "user", as_result(turn.text) -%}
  {%- endif -%}
  {%- if tools and loop.first and turn.role == "system" -%}
    {%- set frame.lines = [turn.text] -%}
  {%- else -%}
    {%- set frame.messages = frame.messages + [{"role": turn.role, "content": turn.text}] -%}
  {%- endif -%}
{%- endfor -%}

{%- if tools and show_examples is false -%}
  {%- set frame.lines = frame.lines + ['Call a tool with <SHAPE>. The tools:'] -%}
  {%- for tool in tools -%}
    {%- set frame.lines = frame.lines + [tool.function | tojson] -%}
  {%- endfor -%}
{%- elif tools -%}
  {%- set frame.lines = frame.lines + ["Answer by calling tools:"] -%}
  {%- for tool in tools | map(attribute="function") -%}
    {%- set line -%}
      {{ tool.name }}(
      {%- for name, kind in ((tool.parameters or {}).properties or {}).items() -%}
        {{ name }}: {{ kind.type if kind.type is string else kind | tojson }}
        {{- "" if loop.last else ", " }}
      {%- endfor -%}
      ): {{ tool.description }}
    {%- endset -%}
    {%- set frame.lines = frame.lines + [line] -%}
  {%- endfor -%}
  {%- for word, number, result in [("rivers", 3, 41), ("stones", 8, 7)] -%}
    {%- set tool = tools[loop.index0 % (tools | length)].function -%}
    {%- set example = namespace(names=[], values=[]) -%}
    {%- for name, kind in ((tool.parameters or {}).properties or {}).items() -%}
      {%- set counted = kind.type in ("integer", "number") -%}
      {%- set value = number + loop.index0 if counted else kind.type == "boolean" or word -%}
      {%- set example.names = example.names + [(name | tojson) ~ ": " ~ (value | tojson)] -%}
      {%- set example.values = example.values + [value] -%}
    {%- endfor -%}
    {%- set about = example.values | join(" and ") or tool.name -%}
    {%- set frame.shown = frame.shown + [
      {"role": "user", "content": "What about " ~ about ~ "?"},
      {"role": "assistant", "content": as_call(tool.name, "{" ~ example.names | join(", ") ~ "}")},
      {"role": "user", "content": as_result(result)},
      {"role": "assistant", "content": "The result is " ~ result ~ "."},
    ] -%}
  {%- endfor -%}
{%- endif -%}
{%- if tools -%}
  {%- set frame.system = [{"role": "system", "content": frame.lines | join("\\n")}] -%}
{%- endif -%}
{%- set messages = frame.system + frame.shown + frame.messages -%}
""".strip()


def with_tools(template: str) -> str:
    if "tools" in template:
        return template
    preamble = _PREAMBLE.replace("<OPEN>", OPEN).replace("<CLOSE>", CLOSE).replace("<SHAPE>", SHAPE)
    # The empty string keeps the last tag from eating white space that the template begins with.
    return preamble + '{{ "" }}' + template
