// Puts Pi in lockstep with the dimos-policy host, over one inherited socket.
//
// Each request is a line of JSON, and Pi waits for the line that answers it. So the host supplies the
// prompt and the tools, sees each reply before its tools run, and can end Pi before any model call.

import nodeModule from "node:module";
import { Socket } from "node:net";
import { Worker } from "node:worker_threads";

/** Returns `ask(request) -> Promise<answer>`. Answers come in the order of the requests. */
export function connect(socket) {
  const waiting = [];
  let partial = "";
  socket.setEncoding("utf8");
  socket.on("data", (chunk) => {
    const lines = chunk.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) waiting.shift()?.(JSON.parse(line));
  });
  // Pi carries on after a handler throws. With the host gone, a request must stay unanswered instead.
  socket.on("error", () => {});
  return (request) =>
    new Promise((resolve) => {
      waiting.push(resolve);
      socket.write(`${JSON.stringify(request)}\n`);
    });
}

/** A `fetch` that reports each request's body and its response to the host. Headers hold the key, and are left out. */
export function overheard(fetch, ask) {
  let count = 0;
  return async (input, init) => {
    const id = count++;
    const tell = (news) => ask({ type: "traffic", id, ...news });
    const url = String(input.url ?? input).split("?")[0];
    await tell({ url, request: await (init?.body ? new Response(init.body).text() : input.clone?.().text()) ?? "" });
    const response = await fetch(input, init);
    await tell({ status: response.status });
    if (!response.body) return response;
    const decoder = new TextDecoder();
    const copier = new TransformStream({
      async transform(chunk, controller) {
        await tell({ text: decoder.decode(chunk, { stream: true }) });
        controller.enqueue(chunk);
      },
    });
    return new Response(response.body.pipeThrough(copier), response);
  };
}

/** Registers the host's tools with `pi`, and reports Pi's events to the host. */
export async function bridge(pi, ask) {
  const { system, prompt, tools, overhear } = await ask({ type: "start" });

  for (const tool of tools) {
    pi.registerTool({
      ...tool,
      label: tool.name,
      executionMode: "sequential",
      async execute(id, args) {
        const { content, isError } = await ask({ type: "call", id, name: tool.name, arguments: args });
        return { content, isError, details: {} };
      },
    });
  }

  // Pi's own system prompt names its working directory, which differs on every run.
  pi.on("before_agent_start", () => {
    // Pi installs a `fetch` of its own as it starts, so this cannot be done earlier.
    if (overhear) globalThis.fetch = overheard(globalThis.fetch, ask);
    return { systemPrompt: system };
  });

  pi.on("message_end", async ({ message }) => {
    // Pi's command line would expand a leading slash, and put every image after the text.
    if (message.role === "user") return { message: { ...message, content: prompt } };
    // The host answers with the reply less the key, before Pi writes it to disk.
    if (message.role === "assistant") return ask({ type: "reply", message });
    if (message.role === "toolResult") {
      await ask({ type: "result", id: message.toolCallId, content: message.content, isError: message.isError });
    }
    return undefined;
  });

  const report = (event, request) =>
    pi.on(event, async (payload) => {
      await ask(request(payload));
    });
  report("turn_start", () => ({ type: "before_model" }));
  report("session_before_compact", () => ({ type: "before_model" }));
  report("session_compact", ({ compactionEntry }) => ({ type: "compacted", usage: compactionEntry.usage }));
  report("turn_end", () => ({ type: "turn_end" }));
  report("agent_settled", () => ({ type: "settled" }));
}

/** Once `host` is no longer our parent, removes `folder` and ends this process, however busy it is. */
export function dieWith(host, folder) {
  const watch = `
    const { host, folder } = process.getBuiltinModule("node:worker_threads").workerData;
    setInterval(() => {
      if (process.ppid === host) return;
      try {
        process.getBuiltinModule("node:fs").rmSync(folder, { recursive: true, force: true });
      } finally {
        process.kill(process.pid, "SIGKILL");
      }
    }, 100);`;
  new Worker(watch, { eval: true, execArgv: [], workerData: { host, folder } }).unref();
}

// The host also names this file in Node's --import, so that the watch covers Pi's start-up.
if (process.env.DIMOS_POLICY_HOST) {
  const { pid, folder } = JSON.parse(process.env.DIMOS_POLICY_HOST);
  delete process.env.DIMOS_POLICY_HOST;
  dieWith(pid, folder);
}

export default function extension(pi) {
  const fd = Number(process.env.DIMOS_POLICY_BRIDGE_FD);
  if (!fd) throw new Error("This extension runs only under dimos-policy, which sets DIMOS_POLICY_BRIDGE_FD.");
  // The host ends Pi. If the host dies first, this keeps Pi waiting for the watch, which also tidies up.
  setInterval(() => {}, 60_000);
  // Node saves compiled code only at a clean exit, which Pi never reaches.
  nodeModule.flushCompileCache?.();
  return bridge(pi, connect(new Socket({ fd, readable: true, writable: true })));
}
