// Drives the official AG-UI client. Each line of input is a step, and gets a line of output.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [url, key, threadId] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${key}`, "X-User-Id": "ann" };
const agent = new HttpAgent({ url, headers, threadId });
let warnings = [];
console.warn = (...said) => warnings.push(said.join(" "));
console.error = () => {};

for await (const line of createInterface({ input: process.stdin })) {
  const { say, keep, resume, runId, dropAt } = JSON.parse(line);
  if (keep !== undefined) agent.setMessages(agent.messages.slice(0, keep));
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  const events = [];
  let error = null;
  const subscriber = {
    onEvent: ({ event }) => void events.push(event),
    onMessagesChanged: ({ messages }) => {
      if (dropAt && messages.at(-1).content === dropAt) agent.abortRun();
    },
  };
  await agent.runAgent({ resume, runId }, subscriber).catch((thrown) => (error = `${thrown}`));
  const { messages, pendingInterrupts: interrupts } = agent;
  console.log(JSON.stringify({ events, messages, interrupts, error, warnings }));
  warnings = [];
}
