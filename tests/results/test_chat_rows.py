import json

from tests.support.scripted import SUBMIT, ScriptedPolicy, call
from tests.support.steps import give_baselines
from trainsmith.episode.agent.messages import exchange
from trainsmith.episode.agent.turns import TokenAgent, take_turn
from trainsmith.errors import never_interrupt
from trainsmith.jobs.sft_data import as_trajectory, read_rows
from trainsmith.loop.setup import create_or_resume
from trainsmith.models.loading import load_chat
from trainsmith.results.export.chat_rows import chat_row
from trainsmith_cli.main import main


def test_a_stored_runs_rows_teach_the_tokens_that_its_agent_sampled(nano, capsys):
    assert main(["episodes", "nano", "--chat", "--outcome=trained"]) == 0
    rows = read_rows({"rows": capsys.readouterr().out}, ["rows"], 100)
    episodes = [each for each in nano.step(0) if each.result.read().outcome == "trained"]
    assert len(rows) == len(episodes) > 0
    chat = load_chat("nano-agent", show_examples=False)
    for row, episode in zip(rows, episodes, strict=True):
        played, taught = episode.trajectory(len(episode.turns())), as_trajectory(row, chat)
        assert chat.text(taught.tokens) == chat.text(played.tokens)


def test_a_call_that_could_not_be_read_is_left_out_with_its_error(home):
    run = create_or_resume(home.store, {"tasks.per_step": 1, "tasks.group_size": 2}, "a")
    broken, (episode, silent) = "<tool_call>{oops</tool_call>", run.step(0)
    policy = ScriptedPolicy(run.config, [[broken, broken + call("list_files"), SUBMIT], []])
    run.first_checkpoint.commit(policy.initialise())
    give_baselines(run, episode)
    for turn in range(3):
        take_turn(run, episode, turn, TokenAgent(policy), never_interrupt)
    _, _, listing, answer, submission = chat_row(episode)["messages"]
    assert [each["id"] for each in listing["tool_calls"]] == [answer["tool_call_id"]]
    assert "config.toml" in answer["content"] and "submit_job" in json.dumps(submission)
    assert chat_row(silent) is None


def test_half_of_a_surrogate_pair_in_a_call_can_be_sent_again():
    said = {"tool_calls": [{"function": {"name": "write_file", "arguments": '{"a": "\\ud83d"}'}}]}
    again, _ = exchange(said, [{"role": "tool", "content": ""}], 0)
    assert again["tool_calls"][0]["function"]["arguments"].encode() == b'{"a": "\\ud83d"}'
