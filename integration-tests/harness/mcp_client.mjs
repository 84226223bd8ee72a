// One session with the official TypeScript MCP client, for mcp_clients.py.
// Reads {server, calls} from stdin, and prints {tools, results}.

import { stdin, stdout } from "node:process";
import { json } from "node:stream/consumers";
import { URL } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { server, calls } = await json(stdin);
const transport = server.url
  ? new StreamableHTTPClientTransport(new URL(server.url), {
      requestInit: { headers: server.headers },
    })
  : new StdioClientTransport(server);

const client = new Client({ name: "thawline-tests", version: "1" });
await client.connect(transport);
try {
  const { tools } = await client.listTools();
  const results = [];
  for (const [name, args] of calls) {
    results.push(await client.callTool({ name, arguments: args }));
  }
  stdout.write(JSON.stringify({ tools, results }));
} finally {
  await client.close();
}
