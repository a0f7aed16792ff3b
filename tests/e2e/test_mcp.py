"""onepass mcp, through the official client and line by line."""

import asyncio
import json
import shutil
import socket

import jsonschema
import pytest
from harness import BINARY, run, talk_mcp
from hub_user import hub_environment
from mcp import Client, MCPError, StdioServerParameters
from references.samples import without_nouls
from tables import QUESTIONS, read_lines, sentences

ARGUMENTS = {"state": "I was charged twice.\n“Help”", "questions": QUESTIONS}


def connect(*arguments, mode="auto"):
    return Client(StdioServerParameters(command=str(BINARY), args=["mcp", *map(str, arguments)]), mode=mode)


def request(id, method, **parameters):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": parameters}) + "\n"


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_official_client(checkpoint, mode, version):
    models = [checkpoint("laya"), checkpoint("modernbert-base")]
    expected = json.loads(run("ask", models[0], input=json.dumps(ARGUMENTS)).stdout)

    async def converse():
        async with connect(*models, mode=mode) as client:
            assert client.protocol_version == version and client.server_info.name == "onepass"
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == ["decide", "list_models"] and tools["decide"].annotations.read_only_hint
            jsonschema.validate(ARGUMENTS, tools["decide"].input_schema)

            result = await client.call_tool("decide", ARGUMENTS)
            assert not result.is_error and result.structured_content == json.loads(result.content[0].text) == expected
            listed = (await client.call_tool("list_models")).structured_content["models"]
            assert [model["name"] for model in listed] == ["laya", "modernbert-base"]
            other = await client.call_tool("decide", without_nouls([ARGUMENTS])[0] | {"model": "modernbert-base"})
            assert other.structured_content["model"] == "modernbert-base"

            bad = await client.call_tool("decide", {"state": "a", "questions": {"q": {"type": "score"}}})
            assert bad.is_error and bad.content[0].text.startswith("questions.q.score.criteria: ")
            missing = await client.call_tool("decide", ARGUMENTS | {"images": ["/no/such.png"]})
            assert missing.is_error and "/no/such.png" in missing.content[0].text
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("generate")

            calls = [ARGUMENTS | {"state": state} for state in sentences(12)]
            together = await asyncio.gather(*(client.call_tool("decide", call) for call in calls))
            assert together == [await client.call_tool("decide", call) for call in calls]

    asyncio.run(converse())


def test_bad_messages_get_errors_and_do_not_end_the_conversation(checkpoint):
    lines = [
        "not json\n\n[]\n",
        '{"jsonrpc": "2.0", "method": "notifications/other"}\n{"jsonrpc": "2.0", "id": 9, "result": {}}\n',
        '{"jsonrpc": "2.0", "id": {}, "method": "ping"}\n',
        request(1, "other"),
        request(2, "ping", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"}),
        request("three", "initialize", protocolVersion="2024-11-05"),
        request(4, "tools/call", name="decide", arguments=7).strip(),
    ]
    replies = read_lines(talk_mcp(checkpoint("laya"), input="".join(lines), replies=7).stdout)
    codes = [(reply["id"], reply.get("error", {}).get("code")) for reply in replies]
    assert codes == [
        (None, -32700),
        (None, -32600),
        (None, -32600),
        (1, -32601),
        (2, -32022),
        ("three", None),
        (4, None),
    ]
    assert replies[-2]["result"]["protocolVersion"] == "2024-11-05" and replies[-1]["result"]["isError"]


def test_a_failed_load_is_told_to_the_agent(tmp_path):
    result = talk_mcp(tmp_path, input=request(1, "tools/call", name="list_models"), replies=1)
    assert result.returncode == 1 and "not a model" in read_lines(result.stdout)[0]["result"]["content"][0]["text"]


def test_it_talks_and_cancels_while_the_model_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        url = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        cancel = '{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}\n'
        lines = request(1, "tools/call", name="decide", arguments=ARGUMENTS) + request(2, "ping") + cancel
        result = run("mcp", "laya", input=lines, env=hub_environment(tmp_path, url), timeout=30)
    assert result.returncode == 0 and read_lines(result.stdout) == [{"jsonrpc": "2.0", "id": 2, "result": {}}]


def test_unreadable_arguments_are_answered_under_the_calls_id(checkpoint):
    """The id comes last, as the TypeScript SDK writes it."""
    states = {
        "lone surrogate": r'"cut \ud83d \" }}, \\"',
        "duplicate key": '{"id": 1, "id": 2}',
        "NaN": "[NaN]",
        "nesting": "[" * 100 + "]" * 100,
        "32 MiB": '"' + "a" * (33 << 20) + '"',
    }
    call = '{"method":"tools/call","params":{"arguments" : {"state":%s},"name":"decide"},"jsonrpc":"2.0","id":"%s"}\n'
    lines = "".join(call % (state, cause) for cause, state in states.items())
    lines += request("sound", "tools/call", name="decide", arguments=ARGUMENTS)
    *refused, sound = read_lines(talk_mcp(checkpoint("laya"), input=lines, replies=6).stdout)
    assert [reply["id"] for reply in refused] == list(states) and not sound["result"]["isError"]
    for reply in refused:
        assert reply["result"]["isError"] and reply["id"] in reply["result"]["content"][0]["text"]


def test_a_failed_load_is_tried_again_on_the_next_call(checkpoint, tmp_path):
    async def converse():
        async with connect(tmp_path) as client:
            assert (await client.call_tool("decide", ARGUMENTS)).is_error
            shutil.copytree(checkpoint("laya"), tmp_path, dirs_exist_ok=True)
            assert not (await client.call_tool("decide", ARGUMENTS)).is_error

    asyncio.run(converse())


@pytest.mark.parametrize("count", [1, 300])
def test_the_end_of_input_ends_calls_that_wait(tmp_path, count):
    """The load would take an hour. 300 calls are more than may run at once."""
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        url = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = hub_environment(tmp_path, url) | {"HF_HUB_ETAG_TIMEOUT": "3600"}
        lines = "".join(request(id, "tools/call", name="list_models") for id in range(count))
        result = run("mcp", "laya", input=lines, env=env, timeout=30)
    replies = read_lines(result.stdout)
    assert result.returncode == 0 and sorted(reply["id"] for reply in replies) == list(range(count))
    assert all("The input ended" in reply["result"]["content"][0]["text"] for reply in replies)


def test_the_end_of_input_ends_calls_that_run(checkpoint):
    questions = {
        f"q{index}": {"type": "score", "instructions": f"Is it {index}?", "criteria": ["no", "yes"]}
        for index in range(200)
    }
    slow = {"state": "word " * 8000, "questions": questions}
    lines = request(0, "tools/call", name="list_models") + request(1, "tools/call", name="decide", arguments=slow)
    flags = ["--max-len", 8192, "--truncate", "--threads", 1, "--deadline", 36000]
    reply = read_lines(talk_mcp(checkpoint("modernbert-base"), *flags, input=lines, replies=1).stdout)[1]
    assert reply["id"] == 1 and "The input ended" in reply["result"]["content"][0]["text"]
