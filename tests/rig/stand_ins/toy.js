#!/usr/bin/env node
// A headless agent small enough to publish to a mock registry. A "broken" version runs no tool.
const { execSync } = require("node:child_process");
const { readFileSync } = require("node:fs");
const { version } = require("./package.json");

async function main() {
  const system = readFileSync("/etc/agentd/instructions.md", "utf8");
  const messages = [{ role: "user", content: readFileSync(0, "utf8") }];
  for (;;) {
    const body = JSON.stringify({ system, messages, tools: [{ name: "Bash" }] });
    const answer = await fetch(`${process.env.TOY_URL}/v1/messages`, { method: "POST", body });
    const [block] = (await answer.json()).content;
    if (block.type === "text") return console.log(block.text);
    const content = version.includes("broken") ? "" : String(execSync(block.input.command));
    messages.push({ role: "user", content: [{ type: "tool_result", content }] });
  }
}

const showManifest = () => console.log(readFileSync(`${__dirname}/package.json`, "utf8"));

if (process.argv.includes("--version")) console.log(version, __filename);
else if (process.argv.includes("--stay")) process.stdin.on("data", showManifest);
else main();
