"""One MCP session with an official client: list the tools, then make some calls."""

import asyncio
import json
import subprocess
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from harness.client import Json
from harness.environment import BINARY, REPOSITORY, child_environment
from harness.waiting import TIMEOUT_SECONDS

Call = tuple[str, Json]


@dataclass(frozen=True)
class Endpoint:
    """A server's `/mcp`, reached directly or through `thawline mcp`."""

    url: str
    key: str
    over_stdio: bool = False

    @property
    def bridge_arguments(self) -> list[str]:
        return ["mcp", "--url", self.url, "--key", self.key]

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}


@dataclass(frozen=True)
class Session:
    """Tools and results as the protocol spells them."""

    tools: list[Json]
    results: list[Json]


def answer_of(result: Json, *, is_error: bool = False) -> Json:
    """The JSON in a tool result's text."""
    assert bool(result.get("isError")) == is_error, result
    (content,) = result["content"]
    answer: Json = json.loads(content["text"])
    return answer


def python_session(endpoint: Endpoint, calls: Sequence[Call]) -> Session:
    async def run() -> Session:
        async with AsyncExitStack() as stack:
            transport: Any
            if endpoint.over_stdio:
                transport = mcp.StdioServerParameters(
                    command=str(BINARY), args=endpoint.bridge_arguments
                )
            else:
                http = await stack.enter_async_context(
                    httpx2.AsyncClient(
                        headers=endpoint.headers, timeout=TIMEOUT_SECONDS, trust_env=False
                    )
                )
                transport = streamable_http_client(f"{endpoint.url}/mcp", http_client=http)
            client = await stack.enter_async_context(
                mcp.Client(transport, read_timeout_seconds=TIMEOUT_SECONDS)
            )
            tools = (await client.list_tools()).tools
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
            return Session(
                [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools],
                [result.model_dump(by_alias=True, exclude_none=True) for result in results],
            )

    return asyncio.run(run())


def typescript_session(endpoint: Endpoint, calls: Sequence[Call]) -> Session:
    if not (REPOSITORY / "node_modules/@modelcontextprotocol/sdk").is_dir():
        subprocess.run(["npm", "ci", "--silent"], cwd=REPOSITORY, check=True)
    server = (
        {"command": str(BINARY), "args": endpoint.bridge_arguments}
        if endpoint.over_stdio
        else {"url": f"{endpoint.url}/mcp", "headers": endpoint.headers}
    )
    printed = subprocess.check_output(
        ["node", Path(__file__).with_name("mcp_client.mjs")],
        input=json.dumps({"server": server, "calls": calls}),
        env=child_environment(),
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    return Session(**json.loads(printed))
