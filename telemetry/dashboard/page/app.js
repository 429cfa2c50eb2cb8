// Fetches the report and draws it. The choices in the header live in the URL, so a view can be shared.

import { $, h, dollars, meter, name, number, percent, plural, printable, short, table, tag, when } from "./dom.js";
import { showConversations } from "./timeline.js";

const refreshMillis = 10000;
const form = $("query");
let drawn = ""; // the text of the report on the page
let latestRequest = 0;

const priced = (totals, key) => dollars(totals.priced ? totals[key] : null);
const tokenSum = (totals, key) => (totals[key] === 0 && totals.unknown_usage ? "unknown" : short(totals[key]));
const verdicts = { met: "target met", missed: "below target", unknown: "unproven" };
const verdict = (group) => tag(group.target, verdicts[group.target]);

function tiles({ total, target_hit_ratio: target }) {
  const tile = (label, figure, ...notes) =>
    h("div", "tile", h("p", "note", label), h("div", "figure", ...figure), h("p", "note", notes.filter(Boolean).join(" · ")));
  return [
    tile("Hit ratio", [percent(total.hit_ratio), verdict(total)], `Target ${percent(target)}`,
      total.unknown_usage && `${number(total.unknown_usage)} with unknown usage`),
    tile("Spend", [priced(total, "cost_usd")], plural(total.requests, "request"), total.unpriced && `${number(total.unpriced)} without a price`),
    tile("Break tax", [priced(total, "tax_usd")], total.cost_usd && `${percent(total.tax_usd / total.cost_usd)} of spend`, plural(total.breaks, "break")),
    tile("Saved by the mesh", [priced(total, "saving_usd")], "Beyond the clients' own caching"),
  ];
}

function finding(f, maxTax) {
  const where = f.detail || f.changed_at;
  const tokens = f.tokens && plural(f.tokens, "token");
  const facts = [f.requests && plural(f.requests, "request"), f.calls && plural(f.calls, "call"), tokens, f.owner && `owner: ${f.owner}`];
  const fix = f.fix.split("`").map((part, i) => (i % 2 ? h("code", "", part) : part));
  const line = [f.workload && name(f.workload), where && h("code", "", printable(where)), ...facts].filter(Boolean);
  return h("li", "",
    h("b", "", f.title),
    h("b", "number", f.tax_usd && `${dollars(f.tax_usd)} tax`),
    maxTax && meter("tax", f.tax_usd / maxTax),
    h("p", "note", ...line.flatMap((part, i) => [i && " · ", part])),
    h("p", "", ...fix));
}

function showFindings(id, findings, shown, maxTax) {
  const list = (part) => h("ol", "findings", ...part.map((f) => finding(f, maxTax)));
  const rest = findings.slice(shown, 200);
  // The old element is kept, with its focus and whether it is open.
  const more = $(id).querySelector("details") ?? h("details", "", h("summary"), h("ol"));
  more.hidden = rest.length === 0;
  more.firstChild.textContent = `${rest.length} more`;
  more.lastChild.replaceWith(list(rest));
  if (!more.parentNode) $(id).append(h("ol"), more);
  $(id).firstChild.replaceWith(findings.length ? list(findings.slice(0, shown)) : h("p", "findings", "Nothing: no prefix changed and no cache was lost."));
}

const groups = (report) => table(report.groups, [
  ["Name", (g) => name(g.name)],
  ["Hit ratio", (g) => percent(g.hit_ratio), "number"],
  ["Against target", (g) => meter("read", g.hit_ratio, report.target_hit_ratio)],
  ["Verdict", verdict],
  ["Requests", (g) => number(g.requests), "number"],
  ["Input", (g) => tokenSum(g, "input_tokens"), "number"],
  ["Output", (g) => tokenSum(g, "output_tokens"), "number"],
  ["Thinking", (g) => percent(g.reasoning_share), "number"],
  ["Spend", (g) => priced(g, "cost_usd"), "number"],
  ["Break tax", (g) => priced(g, "tax_usd"), "number"],
  ["Saved", (g) => priced(g, "saving_usd"), "number"],
]);

const idleGaps = (report) => report.idle_gaps.flatMap((gap) => [
  h("span", "", gap.label),
  meter("read", gap.hit_ratio, report.target_hit_ratio),
  h("b", "number", gap.requests ? percent(gap.hit_ratio) : "–"),
  h("span", "note number", plural(gap.requests, "request")),
]);

const whoAndWhen = [["Time", (r) => when(r.time)], ["Workload", (r) => name(r.workload)], ["Model", (r) => name(r.model)]];

const compactions = (requests) => table(requests, [
  ...whoAndWhen,
  ["Tokens removed", (r) => number(r.compacted_tokens ?? 0), "number"],
  ["Tokens paid for again", (r) => number(r.break?.tax_tokens ?? 0), "number"],
  ["Break tax", (r) => dollars(r.cost_usd === null ? null : r.break?.tax_usd ?? 0), "number"],
  ["Window used", (r) => percent(r.window && r.input_tokens !== null ? (r.input_tokens + (r.compacted_tokens ?? 0)) / r.window : null), "number"],
]);

const recent = (requests) => table(requests, [
  ...whoAndWhen,
  ["Status", (r) => h("span", r.error || r.status >= 400 ? "failed" : "", r.error || String(r.status))],
  ["Prefix", (r) => (r.prefix || r.bypass || "").replaceAll("_", " ") + (r.break?.changed_at ? ` at ${r.break.changed_at}` : "")],
  ["Cache", (r) => tag(r.cache || "unknown")],
  ["Input", (r) => number(r.input_tokens), "number"],
  ["Read", (r) => number(r.cache_read_tokens), "number"],
  ["Output", (r) => number(r.output_tokens), "number"],
  ["Cost", (r) => dollars(r.cost_usd), "number"],
]);

function alerts(...messages) {
  $("alerts").replaceChildren(...messages.filter(Boolean).map((message) => h("p", "alert", message)));
}

function draw(report) {
  const empty = report.total.requests === 0;
  $("simulated").hidden = !report.simulated;
  $("empty").hidden = !empty;
  for (const element of document.querySelectorAll("[data-needs-requests]")) element.hidden = empty;
  for (const id of ["leaks", "compactions", "recent"]) $(id).parentNode.hidden = report[id].length === 0;
  alerts(...report.instances.flatMap((instance) => [
    instance.policy_error && `The policy file was refused, and the last good one is in force: ${instance.policy_error}`,
    !instance.store_healthy && "The store is not answering. Nothing new is shaped until it is back.",
  ]));
  $("tiles").replaceChildren(...tiles(report));
  showFindings("causes", report.causes, 5, report.causes[0]?.tax_usd);
  showFindings("leaks", report.leaks, 6);
  $("groups-title").textContent = `By ${report.by}`;
  $("groups").replaceChildren(groups(report));
  $("idle").replaceChildren(...idleGaps(report));
  $("compactions").replaceChildren(compactions(report.compactions));
  $("recent").replaceChildren(recent(report.recent));
  showConversations(report.conversations);
  const policies = report.instances.map((instance) => `Policy ${instance.policy_hash || "default"}`);
  $("about").textContent = [report.from && `${when(report.from)} to ${when(report.to)}`, ...policies].filter(Boolean).join(" · ");
}

async function refresh() {
  const request = ++latestRequest;
  const url = `api/report?${new URLSearchParams({ by: form.by.value, since: form.since.value })}`;
  $("json").href = url;
  $("csv").href = `${url}&format=csv`;
  try {
    const response = await fetch(url);
    const text = await response.text();
    if (!response.ok) throw new Error(`status ${response.status}`);
    if (request !== latestRequest || text === drawn) return;
    draw(JSON.parse(text));
    drawn = text;
  } catch (error) {
    drawn = "";
    alerts(`The report could not be loaded (${error.message}). Is prefixmesh still running? Trying again shortly.`);
  }
}

function apply() {
  document.documentElement.dataset.theme = form.theme.value;
  refresh();
}

const params = new URLSearchParams(location.search);
for (const select of form.elements) {
  select.selectedIndex = Math.max(0, [...select.options].findIndex((option) => option.value === params.get(select.name)));
}
form.addEventListener("change", () => {
  history.replaceState(null, "", `?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
  apply();
});
setInterval(() => document.hidden || refresh(), refreshMillis);
apply();
