"""Additions to a model's chat template: tools if it has none, and one form for every prompt.

They are templates too, so a model that `teach` hands back can carry them. They must thus render
alike in Jinja and in llama.cpp's copy of Jinja. In both, `x.items` and `x.values` can be methods,
and so can `x["items"]` when the key is missing: hence `get`, and loops over keys.
"""

import json

from trainsmith.models.tool_calls import CLOSE, OPEN, SHAPE, THINK

NO_PARAMETERS = {"type": "object", "properties": {}}

# The escapes that both Jinja and llama.cpp's copy of it read. The latter has no `\u`.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})

# Qwen's template prints a tool as it is given, so its wrapping and its order of keys would show.
_STANDARD_TOOLS = """
{%- if tools and tools[0] -%}
  {%- set standard = namespace(tools=[]) -%}
  {%- for entry in tools -%}
    {%- set given = entry.get("function") or entry -%}
    {%- set standard.tools = standard.tools + [{"type": "function", "function": {
      "name": given.name,
      "description": given.get("description") or "",
      "parameters": given.get("parameters") or <NO_PARAMETERS>
    } }] -%}
  {%- endfor -%}
  {%- set tools = standard.tools -%}
{%- endif -%}
""".replace("<NO_PARAMETERS>", json.dumps(NO_PARAMETERS).replace("}}", "} }"))

# OpenAI's clients send a call with no content, on which Qwen3's template fails.
_STANDARD_CALLS = """
{%- set standard = namespace(messages=[]) -%}
{%- for message in messages -%}
  {%- set standard.messages = standard.messages + [
    {"role": message.role, "content": "", "tool_calls": message.tool_calls}
    if message.tool_calls and not message.content else message
  ] -%}
{%- endfor -%}
{%- set messages = standard.messages -%}
"""

# llama-server learns how to parse a call by rendering one with this.
_CALLS = """
{%- macro as_call(name, arguments) -%}
  <OPEN>{"name": {{ name | tojson }}, "arguments": {{
    arguments if arguments is string else arguments | tojson }}}<CLOSE>
{%- endmacro -%}
{%- macro as_text(message) -%}
  {{ message.content or "" }}
  {%- for call in message.tool_calls or [] -%}
    {{ as_call(call.function.name, call.function.arguments) }}
  {%- endfor -%}
{%- endmacro -%}
"""

_CALLS_AS_TEXT = """
{%- set frame = namespace(messages=[]) -%}
{%- for message in messages -%}
  {%- set turn = {"role": message.role, "content": as_text(message)} -%}
  {%- set frame.messages = frame.messages + [turn] -%}
{%- endfor -%}
{%- set messages = frame.messages -%}
"""

# A JSON Schema in short: `city: string, unit?: "C" | "F", days: list[integer], at: {x: number}`.
_SCHEMAS = """
{%- macro as_fields(schema) -%}
  {%- set fields = schema.get("properties") or {} -%}
  {%- for name in fields -%}
    {{ name }}{{ "" if name in (schema.get("required") or []) else "?" }}: {{
      as_type(fields[name]) }}{{ "" if loop.last else ", " }}
  {%- endfor -%}
{%- endmacro -%}

{%- macro as_type(schema) -%}
  {%- if schema is not mapping -%}
    any
  {%- elif schema.get("enum") -%}
    {%- for value in schema["enum"] -%}
      {{ value | tojson }}{{ "" if loop.last else " | " }}
    {%- endfor -%}
  {%- elif "const" in schema -%}
    {{ schema["const"] | tojson }}
  {%- elif schema.get("anyOf") or schema.get("oneOf") -%}
    {%- for choice in schema.get("anyOf") or schema.get("oneOf") -%}
      {{ as_type(choice) }}{{ "" if loop.last else " | " }}
    {%- endfor -%}
  {%- else -%}
    {%- set kinds = schema.get("type") or ("object" if "properties" in schema else "any") -%}
    {%- for kind in ([kinds] if kinds is string else kinds) -%}
      {%- if kind == "array" and schema.get("items") -%}
        list[{{ as_type(schema["items"]) }}]
      {%- elif kind == "object" and schema.get("properties") -%}
        {{ "{" ~ as_fields(schema) ~ "}" }}
      {%- else -%}
        {{ kind }}
      {%- endif -%}
      {{ "" if loop.last else " | " }}
    {%- endfor -%}
  {%- endif -%}
{%- endmacro -%}

{%- macro as_notes(schema, path) -%}
  {%- if schema is mapping -%}
    {%- if path and schema.get("description") -%}
      {{ "\\n- " ~ path ~ ": " ~ schema["description"] }}
    {%- endif -%}
    {%- for name in schema.get("properties") or {} -%}
      {{ as_notes(schema["properties"][name], path ~ ("." if path else "") ~ name) }}
    {%- endfor -%}
    {%- for choice in schema.get("anyOf") or schema.get("oneOf") or [] -%}
      {{ as_notes(choice, path) }}
    {%- endfor -%}
    {{ as_notes(schema.get("items"), path ~ "[]") }}
  {%- endif -%}
{%- endmacro -%}
"""

# A made-up value with every required part: as JSON, or else as the words of a question.
_EXAMPLES = """
{%- macro example_fields(schema, word, number, as_json) -%}
  {%- set fields = schema.get("properties") or {} -%}
  {%- set made = namespace(parts=[]) -%}
  {%- for name in fields -%}
    {%- if name in (schema.get("required") or []) -%}
      {%- set value = example(fields[name], word, number + loop.index0, as_json) -%}
      {%- if value -%}
        {%- set made.parts = made.parts + [((name | tojson) ~ ": " if as_json else "") ~ value] -%}
      {%- endif -%}
    {%- endif -%}
  {%- endfor -%}
  {{ "{" ~ (made.parts | join(", ")) ~ "}" if as_json else made.parts | join(" and ") }}
{%- endmacro -%}

{%- macro example(given, word, number, as_json) -%}
  {%- set schema = given if given is mapping else {} -%}
  {%- set kinds = schema.get("type") or ("object" if "properties" in schema else "string") -%}
  {%- set kind = kinds if kinds is string else kinds[0] -%}
  {%- if schema.get("enum") or "const" in schema -%}
    {%- set choices = schema.get("enum") or [schema["const"]] -%}
    {%- set value = choices[number % (choices | length)] -%}
    {{ value if value is string and not as_json else value | tojson }}
  {%- elif schema.get("anyOf") or schema.get("oneOf") -%}
    {{ example((schema.get("anyOf") or schema.get("oneOf"))[0], word, number, as_json) }}
  {%- elif kind == "object" -%}
    {{ example_fields(schema, word, number, as_json) }}
  {%- elif kind == "array" -%}
    {%- set item = example(schema.get("items"), word, number, as_json) -%}
    {{ "[" ~ item ~ "]" if as_json else item }}
  {%- elif kind in ["integer", "number"] -%}
    {{ number }}
  {%- elif kind == "boolean" -%}
    {{ "true" if as_json else "True" }}
  {%- elif kind == "null" -%}
    null
  {%- else -%}
    {{ word | tojson if as_json else word }}
  {%- endif -%}
{%- endmacro -%}
"""

# A model of 135M parameters never makes a call from a description alone, so it is shown two. An
# agent is not, since each of these stops after one call.
_TOOLS = """
{#- llama-server tries a template on a list that holds one null tool. -#}
{%- set tools = tools if tools and tools[0] else none -%}
{%- set frame = namespace(messages=[], system=[], lines=[], shown=[]) -%}
{%- macro as_result(text) -%}<tool_response>{{ text }}</tool_response>{%- endmacro -%}

{%- for message in messages -%}
  {%- set turn = namespace(role=message.role, text=as_text(message)) -%}
  {%- if turn.role == "tool" -%}
    {%- set turn.role = "user" -%}
    {%- set turn.text = as_result(turn.text) -%}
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
  {%- for entry in tools -%}
    {%- set tool = entry.function -%}
    {%- set schema = tool.parameters or {} -%}
    {%- set line = tool.name ~ "(" ~ as_fields(schema) ~ "): " ~ (tool.description or "") -%}
    {%- set frame.lines = frame.lines + [line ~ as_notes(schema, "")] -%}
  {%- endfor -%}
  {%- for word, number, result in [("rivers", 3, 41), ("stones", 8, 7)] -%}
    {%- set tool = tools[loop.index0 % (tools | length)].function -%}
    {%- set about = example_fields(tool.parameters or {}, word, number, false) or tool.name -%}
    {%- set arguments = example_fields(tool.parameters or {}, word, number, true) -%}
    {%- set frame.shown = frame.shown + [
      {"role": "user", "content": "What about " ~ about ~ "?"},
      {"role": "assistant", "content": as_call(tool.name, arguments)},
      {"role": "user", "content": as_result(result)},
      {"role": "assistant", "content": "The result is " ~ result ~ "."},
    ] -%}
  {%- endfor -%}
{%- endif -%}
{%- if tools -%}
  {%- set frame.system = [{"role": "system", "content": frame.lines | join("\\n")}] -%}
{%- endif -%}
{%- set messages = frame.system + frame.shown + frame.messages -%}
"""


def with_tools(template: str) -> str:
    """A template that shows tools, calls and results: `template` itself if it has tools."""
    if "tools" in template:
        return template
    return preceded(template, _with_markers(_CALLS + _SCHEMAS + _EXAMPLES + _TOOLS))


def with_standard_tools(template: str) -> str:
    """A template that shows a tool's name, description and parameters, however it is wrapped."""
    return preceded(template, _STANDARD_TOOLS)


def with_prefill(template: str, header: str, prefill: str) -> str:
    """A template in which every assistant's turn has `prefill` after its `header`.

    With thinking off, Qwen3's template asks for a reply after an empty thought, and leaves that out
    of earlier turns. Training only appends, so there the model always sees it.
    """
    bare, filled = quoted(header), quoted(header + prefill)
    # A turn that has a thought of its own is left as it was.
    doubled, thought = quoted(header + prefill + THINK), quoted(header + THINK)
    changes = f"replace({filled}, {bare}) | replace({bare}, {filled})"
    # Jinja drops a template's last line break.
    body = preceded(template.removesuffix("\n"), "{%- set rendered -%}")
    ending = f"rendered | {changes} | replace({doubled}, {thought})"
    return body + '{{ "" }}{%- endset -%}{{ ' + ending + " }}"


def with_calls(template: str) -> str:
    """A template that shows a message's `tool_calls` as the text that the model wrote."""
    if "tool_calls" in template:
        return preceded(template, _STANDARD_CALLS)
    return preceded(template, _with_markers(_CALLS + _CALLS_AS_TEXT))


def preceded(template: str, statements: str) -> str:
    """`template`, run after `statements`, which print nothing."""
    # The empty string keeps the last tag from eating white space that the template begins with.
    return statements.strip() + '{{ "" }}' + template


def quoted(text: str) -> str:
    """The text as a string literal in a template."""
    return f'"{text.translate(_ESCAPES)}"'


def _with_markers(text: str) -> str:
    return text.replace("<OPEN>", OPEN).replace("<CLOSE>", CLOSE).replace("<SHAPE>", SHAPE)
