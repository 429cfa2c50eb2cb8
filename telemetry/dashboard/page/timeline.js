// The timeline of one conversation: a stacked bar for each request, with its breaks marked.

import { $, h, dollars, number, plural, printable, short, when } from "./dom.js";

const height = 250;
const margin = { top: 20, bottom: 22, left: 44 };

let conversations = [];
let steps = [];
let columns = [];
let selected = 0;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// parts returns a request's input as [class, tokens], from the bottom of its bar up.
function parts(step) {
  if (step.input_tokens === null || step.cache_read_tokens === null) return [["unreported", step.input_tokens ?? 0]];
  const written = step.cache_write_tokens ?? 0;
  return [["read", step.cache_read_tokens], ["written", written], ["uncached", step.input_tokens - step.cache_read_tokens - written]];
}

function gridStep(max) {
  const power = 10 ** Math.floor(Math.log10(max / 4));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= max / 4);
}

function draw() {
  const width = Math.max($("timeline").clientWidth, 200);
  const max = Math.max(100, ...steps.map((step) => step.input_tokens ?? 0));
  const base = height - margin.bottom;
  const scale = (base - margin.top) / max;
  const pitch = Math.min((width - margin.left) / steps.length, 64);
  const gap = pitch > 5 ? pitch * 0.1 : 0;
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" });
  for (let tokens = 0; tokens <= max; tokens += gridStep(max)) {
    const y = base - tokens * scale;
    chart.append(svg("line", { x1: margin.left, x2: width, y1: y, y2: y }), svg("text", { x: margin.left - 8, y: y + 4, "text-anchor": "end" }, short(tokens)));
  }
  chart.append(svg("text", { x: margin.left - 8, y: height - 5, "text-anchor": "end" }, "turn"));
  columns = steps.map((step, i) => {
    const x = margin.left + i * pitch;
    const middle = x + pitch / 2;
    let y = base;
    for (const [className, tokens] of parts(step)) {
      const size = step.input_tokens === null ? 4 : Math.max(tokens, 0) * scale;
      y -= size;
      chart.append(svg("rect", { class: className, x: x + gap, y, width: pitch - 2 * gap, height: size }));
    }
    if (step.break) chart.append(svg("path", { class: "tax", d: `M${middle} ${y - 4} l-6 -11 h12 z` }));
    if (i % Math.ceil(36 / pitch) === 0) chart.append(svg("text", { x: middle, y: height - 5, "text-anchor": "middle" }, step.turn || i + 1));
    const column = svg("rect", { class: "column", x, y: 0, width: pitch, height: base });
    column.addEventListener("pointerenter", () => select(i));
    return column;
  });
  chart.prepend(...columns);
  $("timeline").replaceChildren(chart);
  select(selected);
}

function select(index) {
  selected = Math.max(0, Math.min(index, steps.length - 1));
  columns.forEach((column, i) => column.classList.toggle("selected", i === selected));
  const step = steps[selected];
  if (!step) return $("step").replaceChildren("No conversation has been followed in this range.");
  const split = parts(step).map(([kind, tokens]) => (kind === "unreported" ? "cache use unknown" : `${number(tokens)} ${kind}`));
  const b = step.break;
  const cost = b?.tax_tokens ? `${plural(b.tax_tokens, "token")} paid for again${b.tax_usd ? `, ${dollars(b.tax_usd)}` : ""}` : "no tax measured";
  $("step").replaceChildren(
    h("b", "", `Turn ${step.turn || selected + 1} · ${when(step.time)}`),
    h("span", "", `Input ${number(step.input_tokens)}: ${split.join(", ")}`),
    h("span", "note", `Prefix: ${step.prefix || "unknown"}${b?.changed_at ? ` at ${b.changed_at}` : ""}. Cache: ${step.cache || "unknown"}.`.replaceAll("_changed", " changed")),
    b ? h("span", "broken", `${b.title}: ${cost}`) : "",
  );
}

function show(anew) {
  steps = conversations.find((c) => c.id === $("conversation").value)?.steps ?? [];
  if (anew) {
    const tax = (step) => step.break?.tax_tokens ?? -1;
    selected = steps.findLastIndex((step) => steps.every((other) => tax(other) <= tax(step)));
  }
  draw();
}

export function showConversations(list) {
  const picker = $("conversation");
  const chosen = picker.value;
  conversations = list;
  picker.replaceChildren(...list.map((c) => {
    const tax = c.tax_usd ? ` · ${dollars(c.tax_usd)} tax` : "";
    return new Option(`${printable(c.workload).slice(0, 24)}${tax} · ${plural(c.requests, "request")} · ${c.id.slice(0, 8)}`, c.id, false, c.id === chosen);
  }));
  show(picker.value !== chosen);
}

$("conversation").addEventListener("change", () => show(true));
$("timeline").addEventListener("keydown", (event) => {
  const to = { ArrowLeft: selected - 1, ArrowRight: selected + 1, Home: 0, End: steps.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  select(to);
});
addEventListener("resize", draw);
