"""What a template is given of a row, what is trained of the result, and which notes the row gets."""

import json

import pytest

from tests.chat import CALLS, PROMPT, TEMPLATES, turns
from tests.encoders.chat.generated import renderer
from tests.encoders.chat.templates import TOKENS
from tokmap.conversation import BrokenRow
from tokmap.sources.chat import ChatFields


def chatml(body, roles="m.role"):
    return f"{{% for m in messages if {roles} %}}<|start|>{{{{ m.role + '\n' }}}}{body}<|end|>{{% endfor %}}{PROMPT}"


def with_calls(call, content="{{ m.content }}"):
    return chatml(f"{content}{{% for c in m.tool_calls %}}{call}{{% endfor %}}")


def rendered(template, messages, train_on="assistant", **row):
    """The text of the row's documents, their trained runs and their notes."""
    documents = renderer(template, TOKENS).render(ChatFields().read({"messages": messages} | row).text, train_on)
    runs = [one.text[start:end] for one in documents for start, end in one.spans]
    return "".join(one.text for one in documents), runs, {note for one in documents for note in one.notes}


def reply(content="", **keys):
    return {"role": "assistant", "content": content} | keys


def call(arguments, name="look"):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


ASKED = turns("Look")
AS_JSON = with_calls("{{ c.function.name }}{{ c.function.arguments | tojson }}")
AS_IS = with_calls("{{ c.function.name }}{{ c.function.arguments }}")
AS_ITEMS = with_calls("{{ c.name }}{% for key, value in c.arguments.items() %} {{ key }}={{ value }}{% endfor %}")
OPEN_ENDED = (
    "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content }}" + CALLS + "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}"
)


@pytest.mark.parametrize(
    ("template", "arguments", "printed"),
    [
        (AS_JSON, '{"at":"\\u00e9"}', '{"at": "é"}'),
        (AS_JSON, {"at": None}, '{"at": null}'),
        (AS_JSON, '{"at": "\\ud83d"}', '{"at": "\ufffd"}'),
        (AS_JSON, "[1]", '"[1]"'),
        (AS_JSON, '{"at": NaN}', '"{\\"at\\": NaN}"'),
        (AS_IS, '{"at":"\\u00e9"}', '{"at":"\\u00e9"}'),
        (AS_IS, {"at": True}, '{"at": true}'),
        (AS_ITEMS, '{"at": 1}', " at=1"),
    ],
)
def test_arguments_are_given_in_the_form_that_the_template_prints(template, arguments, printed):
    function = call(arguments)["function"]
    for spelling in ({"tool_calls": [call(arguments)]}, {"tool_calls": [function]}, {"function_call": function}):
        for content in ("", None):
            assert rendered(template, [*ASKED, reply(content, **spelling)])[1:] == ([f"look{printed}<|end|>"], set())


def test_an_empty_content_is_null_or_a_string_where_a_call_or_its_stop_needs_that():
    calls = CALLS.replace("m.tool_calls", "m.tool_calls if m.content is none")
    closes = chatml(CALLS + "{{ m.content }}").replace("<|end|>", "{{ '<|end|>' if m.content is defined }}")
    for template in (chatml("{{ m.content or '' }}" + calls), closes):
        for content in ("", None):
            said = rendered(template, [*ASKED, reply(content, tool_calls=[call({})])])
            assert said[1:] == (["<call>look{}<|end|>"], set())


@pytest.mark.parametrize(("role", "other"), [("developer", "system"), ("function", "tool"), ("ipython", "tool")])
def test_a_role_gets_its_commoner_name_only_where_the_template_does_not_print_it(role, other):
    message = {"role": role, "content": "Needed"}
    messages = [message, *turns("a", "b")] if other == "system" else [*turns("a", "b"), message, reply("c")]
    for roles, printed in (("m.role", role), (f"m.role != '{role}'", other)):
        text, _, notes = rendered(chatml("{{ m.content }}", roles), messages)
        assert f"<|start|>{printed}\nNeeded" in text and not notes


@pytest.mark.parametrize(
    ("template", "messages", "note"),
    [
        # Each text that is dropped occurs elsewhere too.
        (
            chatml("{{ m.content }}", "m.role != 'system'"),
            turns("Hi", "Hi", system="Hi"),
            "dropped message: system",
        ),
        (
            chatml("{{ m.content[0].text }}"),
            turns([{"type": "text", "text": "Hi"}] * 2, "Hi"),
            "dropped part",
        ),
        (
            with_calls("{{ c.function | tojson if loop.first }}"),
            [*turns("look at Oslo"), reply(tool_calls=[call({"at": "Rome"}), call({"at": "Oslo"})])],
            "dropped calls",
        ),
        (TEMPLATES["plain"], [*turns("Why"), reply("So", reasoning="Why")], "dropped reasoning"),
        (TEMPLATES["plain"], [*turns("Do it"), reply(refusal="Do it")], "dropped key: refusal"),
        (TEMPLATES["plain"], [*turns("a"), reply(refusal="我不能这样做")], "dropped key: refusal"),
        (TEMPLATES["plain"], [*turns("a"), reply("b", details=[{"text": "I think so"}])], "dropped key: details"),
        (TEMPLATES["plain"], [*turns("a"), reply("b", reasoning=["I think so"])], "dropped reasoning"),
        (TEMPLATES["plain"], turns("a", [{"type": "thinking", "text": "", "thinking": "So"}]), "dropped reasoning"),
        (TEMPLATES["plain"], turns("a", [{"text": "b", "train": False}, {"text": "c"}]), "unread flag: content.train"),
        (
            TEMPLATES["markers"].replace("{% generation %}", "{{ m.reasoning }}{% generation %}"),
            [*turns("a"), reply("b", reasoning="c")],
            "outside blocks",
        ),
    ],
)
def test_what_is_dropped_is_noted_by_its_kind(template, messages, note):
    assert rendered(template, messages)[2] == {note}


def test_tools_are_noted_unless_they_are_printed():
    tools, messages = [{"name": "look", "description": "Looks."}], [*ASKED, reply(tool_calls=[call({})])]
    assert rendered(AS_JSON, messages, tools=[{"name": "look"}])[2] == {"dropped tools"}
    assert rendered(TEMPLATES["tools"], messages, tools=tools)[2] == set()
    text, _, notes = rendered(TEMPLATES["tools"], messages, functions=tools)
    assert '[{"type": "function", "function": {"name": "look", "description": "Looks."}}]' in text and not notes


def test_a_row_s_own_variable_is_noted_if_it_holds_text_that_is_not_printed():
    variables = {"mood": "very calm", "rules": ["Be brief"], "effort": "high", "think": False}
    notes = rendered(TEMPLATES["reads the clock"], turns("a", "b"), chat_template_kwargs=variables)[2]
    assert notes == {"dropped variable: rules"}


@pytest.mark.parametrize("functions", [["main", "parse"], "def main(): pass", 3, [{"lines": 7}]])
def test_a_field_of_functions_that_are_no_tools_is_noted_and_changes_nothing(functions):
    text, trained, notes = rendered(TEMPLATES["tools"], turns("a", "b"), functions=functions)
    assert (text, trained, set()) == rendered(TEMPLATES["tools"], turns("a", "b"))
    assert notes == {"unused field: functions"}


@pytest.mark.parametrize(
    ("fields", "notes"),
    [
        ({"completion": [reply("Three")]}, {"unused field: completion"}),
        ({"history": [["Zero", "One"]]}, {"unused field: history"}),
        ({"chosen": reply("Three"), "rejected": ""}, {"unused field: chosen"}),
        ({"conversations": turns("One", "Three")}, {"unused field: conversations"}),
        ({"conversations": [{"from": "human", "value": "One"}]}, set()),
        ({"conversations": None}, set()),
        ({"output": "3"}, {"unused field: output"}),
        ({"prompt": json.dumps(turns("One")), "history": '[["One", "Two"]]', "chosen": True, "input": "[]"}, set()),
    ],
)
def test_a_field_beside_the_messages_is_noted_if_they_lack_its_text(fields, notes):
    assert rendered(TEMPLATES["plain"], turns("One", "Two"), **fields)[2] == notes


def test_text_that_is_escaped_or_only_a_label_is_not_noted():
    result = {"role": "tool", "content": 'é "a"\n<b>', "tool_call_id": "call 1", "name": "the tool"}
    messages = [
        *ASKED,
        reply("a", language="en", time="2025-01-31 10:00", turn=7, meta={"by": "x"}),
        result,
        reply("b"),
    ]
    template = chatml("{{ m.content | tojson(ensure_ascii=True) if m.role == 'tool' else m.content }}")
    assert rendered(template, messages)[2] == set()


def test_parts_and_results_reach_a_template_as_text_where_it_prints_nothing_else():
    parts = ["a", {"type": "text", "value": "b"}, {"type": "input_text", "text": "c"}]
    thought = [{"type": "thinking", "thinking": "d"}, {"type": "text", "content": "e"}]
    found = {"role": "tool", "content": [{"title": "f", "text": "g"}]}
    template = chatml("{{ m.reasoning_content }}|{{ m.content if m.content is string }}")
    text, _, notes = rendered(template, [*turns(parts, thought), found, reply([])])
    assert all(part in text for part in ("|abc<", "d|e<", '|[{"title": "f", "text": "g"}]<', "\n|<")) and not notes


@pytest.mark.parametrize("key", ["weight", "train", "loss", "loss_weight", "step_loss_mask", "masked"])
def test_a_reply_that_is_marked_as_untrained_is_not_trained(key):
    for no, yes in ((False, True), (0, 1), (0.0, 1.0)):
        no, yes = (yes, no) if key == "masked" else (no, yes)
        messages = [*ASKED, reply("wrong", **{key: no}), *ASKED, reply("right", **{key: yes})]
        assert rendered(TEMPLATES["plain"], messages)[1:] == (["right<|end|>"], set())
        assert "wrong" not in "".join(rendered(TEMPLATES["plain"], messages, "all")[1])


def test_other_values_and_unread_flags_are_noted_and_change_nothing():
    messages = [*ASKED, reply("a", loss=0.5, train="false", good=False, index=0, bold=True, score=2)]
    _, trained, notes = rendered(chatml("{{ m.content }}{{ '!' if m.bold and loop.index }}"), messages)
    assert trained == ["a!<|end|>"]
    assert notes == {"odd flag: loss", "odd flag: train", "unread flag: good", "unread flag: index"}
    with pytest.raises(BrokenRow, match="weight 0.5"):
        rendered(TEMPLATES["plain"], [*ASKED, reply("a", weight=0.5)])


def test_the_token_that_opens_the_next_turn_is_added_after_the_last_reply_and_trained():
    calling = reply(tool_calls=[call({})])
    assert rendered(OPEN_ENDED, turns("a", "b", "c", "d"))[1:] == (["b<|user|>", "d<|user|>"], set())
    assert rendered(OPEN_ENDED, [*ASKED, calling])[1:] == (["<call>look{}<|tool|>"], set())
    assert rendered(OPEN_ENDED, turns("a", "b"), "all")[1] == ["<|user|>\na<|assistant|>\nb<|user|>"]
    assert rendered(OPEN_ENDED, [*turns("a", "b", "c"), reply("d", weight=0)])[0].endswith("\nd")
    assert rendered(OPEN_ENDED, [*turns("a", "b"), {"role": "system", "content": "c"}])[1:] == (["b"], {"no stop"})


def test_a_reply_with_no_stop_does_not_run_on_over_a_result_and_the_next_reply():
    messages = [*turns("a", "b"), {"role": "tool", "content": {"c": 1}}, reply("d")]
    assert rendered(OPEN_ENDED.replace("+ m.content }}" + CALLS, "~ m.content }}"), messages)[1:] == (
        ["b", "d<|user|>"],
        {"no stop"},
    )


def test_a_generation_block_is_followed_but_never_trains_a_header():
    def marked(reply):
        other = "<|start|>{{ m.role }}:{{ m.content }}<|end|>"
        turn = f"{{% if m.role == 'assistant' %}}{reply}{{% else %}}{other}{{% endif %}}"
        template = (
            f"{{% for m in messages %}}{turn}{{% endfor %}}{{{{ '<|start|>assistant:' if add_generation_prompt }}}}"
        )
        return rendered(template.replace("(", "{% generation %}").replace(")", "{% endgeneration %}"), turns("a", "b"))

    assert marked("<|start|>assistant:({{ m.content }})<|end|>")[1:] == (["b"], {"no stop"})
    assert marked("(<|start|>assistant:{{ m.content }}<|end|>)")[1:] == (["b<|end|>"], set())
    assert marked("<|start|>(assistant:{{ m.content }}<|end|>)")[1:] == (["b<|end|>"], set())


def test_each_notes_a_row_once_and_says_what_follows_its_last_reply():
    documents = renderer(TEMPLATES["plain"], TOKENS).render(
        ChatFields().read({"messages": [*ASKED, reply("a", seen=True), *turns("b", "c", "d")]}).text, "each"
    )
    assert [one.notes for one in documents] == [("after last reply", "unread flag: seen"), ()]
