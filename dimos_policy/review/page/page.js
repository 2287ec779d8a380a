"use strict";
// Everything in `run` may come from an agent or a plugin. It reaches the page through `h` alone, as text nodes.
const run = JSON.parse(document.getElementById("data").textContent);

function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  node.className = classes.filter(Boolean).join(" ");
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}
const set = (node, properties) => Object.assign(node, properties);
const place = (node, style) => (Object.assign(node.style, style), node);
const fill = (node, ...children) => node.replaceChildren(...h("", children).childNodes);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const span = ([low, high]) => `${percent(low)} to ${percent(high)}`;
const button = (selector, label, onclick) => set(h(`button${selector}`, label), { onclick });
const badges = () => run.marks.map((mark) => set(h("span.badge.mark", mark.label), { title: mark.detail }));

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

/** Its body is built when it is first opened, which keeps a large run quick to load. */
function folded(selector, summary, body) {
  const node = h(`details${selector}`, h("summary", summary));
  node.addEventListener("toggle", () => node.append(h("", body())), { once: true });
  return node;
}

const scored = run.episodes.filter((episode) => !episode.trial);
const repeated = run.policies.some((policy) => policy.repeat);
const detail = set(h("aside.card"), { id: "detail" });
const policyBody = h("");
const policyChoice = set(h("select.push"), { ariaLabel: "Task", onchange: () => showPolicy(+policyChoice.value) });
const cells = new Map();
let shownPolicy = -1;

function outcome(item) {
  if (item.success || item.passed) return ["success", item.case_id ? "passed" : "success"];
  if (item.solved_at_start) return ["lost", "goal met at the start"];
  const words = item.status.replace("_", " ");
  if (["completed", "graded"].includes(item.status)) return ["failure", "failed"];
  return [["policy_error", "timed_out", "invalid"].includes(item.status) ? "fault" : "lost", words];
}
const outcomeBadge = (item) => h(`span.badge.${outcome(item)[0]}`, outcome(item)[1]);
const policyName = (item) => item.task + (repeated ? `, repeat ${item.repeat}` : "");
const nameOf = (item) => item.case_id ?? `${policyName(item)}, ${item.trial ? `debug trial ${item.trial}` : `seed ${item.seed}`}`;

function header() {
  const kinds = { policy: "Explored, frozen and scored on held-out scenes", replay: "Frozen policies, replayed", suite: "A suite of cases" };
  const download = (label, form, suffix) =>
    button(".action", label, () => {
      const href = `data:text/plain;charset=utf-8,${encodeURIComponent(run.exports[form].toWellFormed?.() ?? run.exports[form])}`;
      set(h("a"), { href, download: `scores.${suffix}` }).click();
    });
  const about = [kinds[run.kind] ?? "An evaluation", run.agent && `agent: ${run.agent}`, `${run.started.slice(0, 16).replace("T", " ")} UTC`];
  return h(
    "header",
    h(".row", h("h1", run.title), badges(), h("span.push.soft.small", "Export"), download("CSV", "csv", "csv"), download("Markdown", "markdown", "md"), download("LaTeX", "latex", "tex")),
    h("p.soft", about.filter(Boolean).join(" · ")),
    [...run.marks.map((mark) => `${mark.label}: ${mark.detail}`), ...run.notices].map((text) => h("p.notice.small", text)),
    h(".figures", run.figures.map(([label, value, below]) => h(".card", h(".soft.small", label), h("b", value), h(".soft.small", below)))),
  );
}

function intervalBar(rate, bounds) {
  const band = place(h("i"), { left: percent(bounds[0]), width: percent(bounds[1] - bounds[0]) });
  return h(".interval", band, place(h("b"), { left: percent(rate) }));
}

function seedCell(episode) {
  const label = `${nameOf(episode)}: ${episode.cause ?? "success"}`;
  const cell = button(`.seed.${outcome(episode)[0]}${run.videos[episode.folder] ? ".filmed" : ""}`, "", () => choose(episode));
  cells.set(episode, cell);
  return set(cell, { title: label, ariaLabel: label });
}

/** A table that can be filtered and sorted. Each row has a `name`, a `rate` and a `node`. */
function listing(title, headings, rows, ...below) {
  const body = h("tbody", rows.map((row) => row.node));
  const filter = set(h("input.push"), { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const order = set(h("select", h("option", "In order"), h("option", "Worst first")), { ariaLabel: "Order" });
  filter.oninput = order.onchange = () => {
    const kept = rows.filter((row) => row.name.toLowerCase().includes(filter.value.toLowerCase()));
    if (order.selectedIndex) kept.sort((a, b) => a.rate - b.rate);
    body.replaceChildren(...kept.map((row) => row.node));
  };
  const table = h("table", h("thead", h("tr", headings.map((text) => h("th", text)))), body);
  const intervals = run.intervals.map((line) => h("p.small", line));
  return h("section.card", h(".row", h("h2", title), badges(), rows.length > 8 && [filter, order]), h(".scroll", table), below, intervals);
}

function taskScores() {
  const byTask = groupBy(scored, (episode) => episode.task);
  const rows = Object.entries(run.score.tasks).map(([name, score]) => {
    const episodes = byTask.get(name) ?? [];
    const spread = score.new_explorations;
    const open = () => {
      showPolicy(run.policies.findIndex((policy) => policy.task === name));
      policyBody.parentNode.scrollIntoView({ behavior: "smooth" });
    };
    const node = h(
      "tr",
      h("td", button(".link", name, open)),
      h("td.number", h("b", score.ci95 ? percent(score.success_rate) : "no score"), h(".soft.small", `${score.successes}/${score.episodes}`)),
      h("td.number", score.ci95 && [intervalBar(score.success_rate, score.ci95), h(".soft.small", span(score.ci95))],
        spread && h(".soft.small", `new explorations: ${span(spread.ci95)}`)),
      h("td", [...groupBy(episodes, (episode) => episode.repeat).values()].map((own) => h(".seeds", own.map(seedCell)))),
    );
    return { name, rate: score.success_rate ?? -1, node };
  });
  const keys = { success: "success", failure: "failed", fault: "error or timeout", lost: "infrastructure, or goal met at the start", "lost.filmed": "has a video" };
  const legend = h("p.row.soft.small", Object.entries(keys).map(([kind, words]) => [h(`span.seed.${kind}`), words]));
  return listing("Scores", ["Task", "Success", "95% interval, new scenes", "Seeds"], rows, legend);
}

function caseScores() {
  const rows = run.cases.map((item) => {
    const figures = [item.score === null ? "" : item.score.toFixed(2), item.turns, `$${item.cost_usd.toFixed(3)}`];
    const node = h("tr", h("td", button(".link", item.case_id, () => choose(item))), h("td", outcomeBadge(item)), figures.map((each) => h("td.number", each)));
    return { name: [item.case_id, ...item.tags].join(" "), rate: item.score ?? 2, node };
  });
  return listing("Cases", ["Case", "Outcome", "Score", "Turns", "Cost"], rows);
}

function failures(items) {
  const groups = [...groupBy(items.filter((item) => item.cause), (item) => item.cause)].sort((a, b) => b[1].length - a[1].length);
  const chips = (members) =>
    [...groupBy(members, (item) => (item.case_id ? "" : policyName(item)))].map(([name, own]) =>
      h(".row", h("span.soft.small", name), own.map((item) => button(".chip", item.case_id ?? item.seed, () => choose(item)))));
  const rows = groups.map(([cause, members]) => {
    const bar = place(h(`.share.${outcome(members[0])[0]}`), { width: percent(members.length / groups[0][1].length) });
    return folded(".cause", [h("b", members.length), h("", bar), h("span", cause)], () => chips(members));
  });
  return set(h("section.card", h("h2", "Failures by cause"), rows.length ? h(".scroll", rows) : h("p.soft", "Nothing failed.")), { id: "failures" });
}

function choose(item, reveal = true) {
  document.querySelector(".seed.chosen")?.classList.remove("chosen");
  cells.get(item)?.classList.add("chosen");
  fill(detail, h(".row", h("h2", nameOf(item)), outcomeBadge(item), item.seen && h("span.badge.mark", "seen scene"),
    "repeats" in item && h("span.badge.mark", `the scene of seed ${item.repeats}`)), item.case_id ? caseDetail(item) : episodeDetail(item));
  if (!item.case_id) showPolicy(run.policies.findIndex((policy) => policy.task === item.task && policy.repeat === item.repeat));
  if (reveal) detail.scrollIntoView({ block: "nearest" });
}

function caseDetail(item) {
  const block = (title, text, selector = "pre") => text && [h("h3", title), h(selector, text)];
  const facts = `${item.turns} turns · ${item.tool_calls} tool calls · ${item.duration_seconds.toFixed(1)} s · ended by ${item.stop_reason}`;
  return [h("p.soft.small", facts), block("Error", item.error, "pre.error"), block("Instruction", item.instruction), block("Answer", item.answer),
    h("h3", "Trajectory"), timeline(item.steps, () => null)];
}

function episodeDetail(episode) {
  const film = run.videos[episode.folder];
  const steps = episode.steps ?? 0;
  const video = film && set(h("video"), { controls: true, muted: true, loop: true, playsInline: true, autoplay: true, src: `data:video/webm;base64,${film.data}` });
  const share = (ticks) => percent(ticks / Math.max(1, steps));
  const lines = (episode.log ?? []).map(([start, end, module, text, bad]) => {
    const seek = () => video && (video.pause(), (video.currentTime = (start + 0.01) / film.hz));
    const [, call, result] = (module === "skills" && text.match(/^(.*?\)) ((?:->|raised|was under way).*)$/s)) || [];
    const words = call ? [h("b", call), h("small", result)] : text;
    const line = button(bad ? ".bad" : "", [h("span.soft", start === end ? start : `${start}-${end}`), h("span", words)], seek);
    const bar = module === "skills" && place(set(button(bad ? ".bad" : "", "", seek), { title: call ?? text }), { left: share(start), width: share(end - start) });
    return { start, end, line, bar };
  });
  const cursor = video && h("i");
  const log = h(".log", lines.map((each) => each.line));
  if (video) follow(video, film.hz, lines, log, (tick) => (cursor.style.left = share(Math.min(tick, steps))));
  const facts = [episode.cause && !episode.error && episode.cause, `${steps} ticks`, `reward ${+(episode.reward ?? 0).toFixed(3)}`, episode.missed_ticks && `${episode.missed_ticks} ticks missed`];
  return [
    h("p.soft.small", facts.filter(Boolean).join(" · ")),
    episode.error && h("pre.error", episode.error),
    video || (steps > 0 && h("p.soft.small", "For a video: ", h("code", `dimos-policy report RUN --video '${episode.task}:${episode.seed}'`))),
    film && !film.exact && h("p.notice.small", "Simulated again, this episode did not end in the recorded state. Run `dimos-policy verify`."),
    lines.length > 0 && [h(".track", lines.map((each) => each.bar), cursor), log],
    !episode.log && h("p.soft.small", "Its log is left out to keep this page small. See ", h("code", `${episode.folder}/log.jsonl`)),
  ];
}

/** Keeps the calls that are under way at the video's tick lit, and in view. */
function follow(video, hz, lines, log, moveCursor) {
  let first;
  const update = () => {
    const tick = video.currentTime * hz;
    moveCursor(tick);
    const current = lines.filter((each) => {
      const now = each.start <= tick && tick < Math.max(each.end, each.start + 1);
      for (const node of [each.line, each.bar]) if (node) node.classList.toggle("now", now);
      return now;
    });
    if (current[0] && current[0] !== first && !log.matches(":hover")) log.scrollTop = current[0].line.offsetTop - 60;
    first = current[0];
  };
  const animate = () => video.isConnected && !video.paused && (update(), requestAnimationFrame(animate));
  set(video, { ontimeupdate: update, onplay: animate });
}

function parts(list, selector) {
  return list.map((part) => (part.image ? set(h("img"), { src: `data:image/jpeg;base64,${part.image}`, alt: "A picture that the agent saw" }) : h(selector, part.text)));
}

function timeline(steps, trialCard) {
  let turn = 0;
  return steps.map((step) => {
    const prompt = { system: "System prompt", user: "Prompt" }[step.source];
    if (prompt) return h(".step", folded("", prompt, () => parts(step.parts, "pre")));
    return h(
      ".step",
      h("b", `Turn ${++turn}`), step.cost > 0 && h("span.soft.small", ` $${step.cost.toFixed(4)}`),
      step.reasoning && folded("", "Reasoning", () => h("p.said.soft", step.reasoning)),
      parts(step.parts, "p.said"),
      step.calls.map((call) => [h(".soft.small", call.name), h("pre", call.code), parts(call.parts, call.error ? "pre.error" : "pre.output"), call.trials.map(trialCard)]),
    );
  });
}

function diff(text) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".soft" };
  return text ? h("pre.diff", text.split("\n").map((line) => h(`span${kinds[line[0]] ?? ""}`, line || " "))) : h("p.soft", "The source is unchanged.");
}

function showPolicy(index) {
  if (index === shownPolicy || index < 0) return;
  policyChoice.value = shownPolicy = index;
  const { task, repeat, source, exploration, steps, submissions } = run.policies[index];
  const frozen = [h("h3", "Frozen source"), source ? h("pre.source", source) : h("p.soft", "No policy was frozen.")];
  if (!exploration) return fill(policyBody, frozen);
  const waiting = new Set(submissions.map((_, at) => at + 1));
  const trialCard = (number) => {
    if (!waiting.delete(number)) return null;
    const episode = run.episodes.find((each) => each.task === task && each.repeat === repeat && each.trial === number);
    const submission = submissions[number - 1];
    return h(
      ".trial",
      h(".row", h("b", `Submission ${number}`), episode && outcomeBadge(episode), number === exploration.frozen_trial && h("span.chip", "frozen"),
        episode && button(".action.push.small", "Open the trial", () => choose(episode))),
      "diff" in submission ? [h("p.soft.small", `Changes from submission ${number - 1}`), diff(submission.diff)] : folded("", "Source", () => h("pre", submission.source)),
    );
  };
  const facts = `${exploration.turns} turns · ${exploration.trials} debug trials · ${exploration.duration_seconds.toFixed(0)} s · $${exploration.usage.cost_usd.toFixed(2)} · ended by ${exploration.stop_reason}`;
  fill(policyBody, frozen, h("h3", "Exploration"), h("p.soft.small", facts), exploration.error && h("pre.error", exploration.error), timeline(steps, trialCard), [...waiting].map(trialCard));
}

const items = [...scored, ...run.cases];
policyChoice.append(...run.policies.map((policy, value) => set(h("option", policyName(policy)), { value })));
const sections = [
  run.score && taskScores(),
  run.cases.length > 0 && caseScores(),
  run.items.length > 0 && h("section.card", h(".row", h("h2", "Results"), badges()), h("table", run.items.map((pair) => h("tr", pair.map((text) => h("td", text)))))),
  items.length > 0 && failures(items),
  run.policies.length > 0 && set(h("section.card", h(".row", h("h2", "Policy"), policyChoice), policyBody), { id: "policy" }),
  h("section.card", folded("", "Specification, protocol and versions", () => h("pre", run.record))),
];
const filmed = scored.filter((episode) => run.videos[episode.folder]);
const opening = filmed.find((item) => item.cause) ?? filmed[0] ?? items.find((item) => item.cause) ?? items[0] ?? run.episodes[0];
document.body.append(header(), h(opening ? "main" : "main.alone", h("", sections), opening && detail));
if (opening) choose(opening, false);
else if (run.policies.length) showPolicy(0);
