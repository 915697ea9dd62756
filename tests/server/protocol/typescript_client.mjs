// Edits a.txt with the official TypeScript client, approving when asked, and prints what it saw as JSON.
// Usage: node typescript_client.mjs NODE_MODULES 1|2 legacy|auto TARGET, where TARGET is {url, key} or {command, args, env}.
import { createRequire } from "node:module";
import { join } from "node:path";

const [modules, major, mode, json] = process.argv.slice(2);
const require = createRequire(join(modules, "client.js"));
const target = JSON.parse(json);
const parts =
  major === "1"
    ? ["client/index", "client/stdio", "client/sse", "client/streamableHttp", "types"].map((name) => `sdk/${name}.js`)
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...parts.map((name) => require(`@modelcontextprotocol/${name}`)));

function transport() {
  if (!target.url) return new sdk.StdioClientTransport(target);
  const Kind = target.url.endsWith("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  return new Kind(new URL(target.url), { requestInit: { headers: { Authorization: `Bearer ${target.key}` } } });
}

const questions = [];
const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } };
const client = new sdk.Client({ name: "tests", version: "1" }, options);
client.setRequestHandler(major === "1" ? sdk.ElicitRequestSchema : "elicitation/create", async ({ params }) => {
  questions.push(params.message);
  return { action: "accept", content: { allow: true } };
});
await client.connect(transport());
const tools = (await client.listTools()).tools.map((tool) => tool.name);
await client.callTool({ name: "edit_file", arguments: { path: "a.txt", old: "draft", new: "final" } });
const read = await client.callTool({ name: "read_file", arguments: { path: "a.txt" } });
console.log(JSON.stringify({ tools, questions, text: read.content[0].text, version: client.getNegotiatedProtocolVersion?.() }));
await client.close();
