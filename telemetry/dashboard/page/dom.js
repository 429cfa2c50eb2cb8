// Building blocks. Every string becomes a text node, so no name can become markup.

export const $ = (id) => document.getElementById(id);

export function h(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

// printable replaces control and direction characters, which could disguise a name.
export const printable = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, "\uFFFD");

export function name(text) {
  const element = h("bdi", "name", printable(text) || "(none)");
  element.title = element.textContent;
  return element;
}

export const tag = (kind, text = kind) => h("span", `tag ${kind}`, text.replaceAll("_", " "));

export const number = (n) => (n === null ? "unknown" : n.toLocaleString("en-US"));

export const short = (n) => n.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });

export const plural = (n, noun) => `${n < 10000 ? number(n) : short(n)} ${noun}${n === 1 ? "" : "s"}`;

// percent rounds down, so that a ratio just below its target is never shown as equal to it.
export const percent = (share) => (share === null ? "unknown" : `${(Math.floor(share * 1000 + 1e-9) / 10).toFixed(1)}%`);

export function dollars(amount) {
  if (amount === null) return "unknown";
  const digits = amount !== 0 && Math.abs(amount) < 0.1 ? 4 : 2;
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", minimumFractionDigits: digits });
}

export const when = (time) =>
  new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

// meter draws a share as a bar, with a tick at the target if there is one.
export function meter(className, share, target) {
  const bar = h("span", className);
  bar.style.width = `${100 * Math.min(share ?? 0, 1)}%`;
  const tick = target && h("span", "target");
  if (tick) tick.style.left = `${100 * target}%`;
  const element = h("div", "meter", bar, tick);
  element.ariaHidden = "true";
  return element;
}

// table takes columns of [heading, cell function, class].
export function table(rows, columns) {
  const head = h("tr", "", ...columns.map(([heading, , className]) => h("th", className, heading)));
  const body = rows.map((row) => h("tr", "", ...columns.map(([, cell, className]) => h("td", className, cell(row)))));
  return h("table", "", h("thead", "", head), h("tbody", "", ...body));
}
