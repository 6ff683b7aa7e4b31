#!/usr/bin/env node
// The adapter of toy.js. A "broken" version asks for no permission.
const { execFileSync } = require("node:child_process");
const { appendFileSync, readFileSync } = require("node:fs");
const { version } = require("./package.json");

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const saved = `${process.env.HOME}/history`;
let turn;

function reply({ id, params }) {
  const asked = params.prompt[0].text;
  appendFileSync(saved, `${asked}\n`);
  const input = readFileSync(saved);
  const run = (args, options) => execFileSync(process.env.TOY_CLI, args, options);
  const said = asked === "which?" ? run(["--version"]) : run([], { input });
  const content = { type: "text", text: `adapter ${version}: ${said}` };
  const update = { sessionUpdate: "agent_message_chunk", content };
  send({ method: "session/update", params: { sessionId: "one", update } });
  send({ id, result: { stopReason: "end_turn" } });
}

require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const message = JSON.parse(line);
  if (!message.method) return reply(turn);
  if (message.method !== "session/prompt")
    return send({ id: message.id, result: { protocolVersion: 1, sessionId: "one" } });
  turn = message;
  if (version.includes("broken")) return reply(turn);
  const options = [{ optionId: "yes", name: "Yes", kind: "allow_once" }];
  const params = { sessionId: "one", toolCall: { toolCallId: "call" }, options };
  send({ id: 0, method: "session/request_permission", params });
});
