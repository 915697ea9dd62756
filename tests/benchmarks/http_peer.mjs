// read_file on the official TypeScript SDK, set up for speed: plain node:http, JSON responses, no keys and no log.
// Usage: node http_peer.mjs NODE_MODULES 1|2 DIR, where the number is the SDK's major version. Prints its port.
import { randomUUID } from "node:crypto";
import { readFile, realpath } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { join, resolve, sep } from "node:path";

const [modules, major, folder] = process.argv.slice(2);
const require = createRequire(join(modules, "peer.js"));
const root = await realpath(folder);
const { z } = require("zod");
const inputSchema = z.object({ path: z.string() });

const sdk =
  major === "1"
    ? {
        ...require("@modelcontextprotocol/sdk/server/mcp.js"),
        Transport: require("@modelcontextprotocol/sdk/server/streamableHttp.js").StreamableHTTPServerTransport,
      }
    : {
        ...require("@modelcontextprotocol/server"),
        ...require("@modelcontextprotocol/node"),
        Transport: require("@modelcontextprotocol/node").NodeStreamableHTTPServerTransport,
      };

function build() {
  const server = new sdk.McpServer({ name: "peer", version: "1" });
  server.registerTool("read_file", { inputSchema }, async ({ path }) => {
    const real = await realpath(resolve(root, path));
    if (!real.startsWith(root + sep)) throw new Error("outside the folder");
    return { content: [{ type: "text", text: await readFile(real, "utf8") }] };
  });
  return server;
}

const sessions = new Map();
const withoutSession = major === "2" && sdk.toNodeHandler(sdk.createMcpHandler(build, { responseMode: "json" }));

async function handle(request, response, body) {
  if (request.headers["mcp-protocol-version"] === "2026-07-28") return withoutSession(request, response, body);
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new sdk.Transport({
      sessionIdGenerator: randomUUID,
      enableJsonResponse: true,
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await build().connect(transport);
  }
  return transport.handleRequest(request, response, body);
}

const listener = createServer((request, response) => {
  const parts = [];
  request.on("data", (part) => parts.push(part));
  request.on("end", () => handle(request, response, JSON.parse(Buffer.concat(parts))));
});
listener.listen(0, "127.0.0.1", () => console.log(listener.address().port));
