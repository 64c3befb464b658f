// Small pieces of the page. Text is only ever appended as text, never parsed as HTML.

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

// Shows what stands between backticks as code.
function prose(text) {
  return text.split(/`([^`]*)`/).map((piece, index) => (index % 2 ? element("code", "", piece) : piece));
}

function theme(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function swatch(kind) {
  const node = element("span", "swatch");
  node.style.background = `var(--${kind})`;
  return node;
}

function milliseconds(ms) {
  const [size, unit] = ms >= 1000 ? [1000, "s"] : ms >= 1 || ms === 0 ? [1, "ms"] : [0.001, "µs"];
  return `${Number((ms / size).toPrecision(3))} ${unit}`;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const whole = new Intl.NumberFormat("en").format;

const tip = element("div", "tip");
tip.hidden = true;
document.body.append(tip);

function showTip(event, ...lines) {
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
  tip.hidden = false;
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

function hideTip() {
  tip.hidden = true;
}

function table({ columns, rows, shown, left_out: leftOut }) {
  const cell = (tag, text, { title, numeric }) => {
    const isCause = tag === "td" && title === "cause";
    const content = title === "evidence" ? prose(text) : text;
    return element(tag, numeric ? "number" : title.replace(/\W/g, "-"), isCause && swatch(text), content);
  };
  const line = (row) => element("tr", "", row.map((text, index) => cell("td", text, columns[index])));
  const head = element("tr", "", columns.map((column) => cell("th", column.title, column)));
  const body = element("tbody", "", rows.slice(0, shown).map(line));
  const rest = element("p", "hint", leftOut > 0 && `and ${whole(leftOut)} more`);
  const more = element("button", "", `Show ${rows.length - shown} more`);
  more.onclick = () => {
    body.append(...rows.slice(shown).map(line));
    more.replaceWith(rest);
  };
  const scroller = element("div", "scroller", element("table", "", element("thead", "", head), body));
  return element("div", "", scroller, rows.length > shown ? more : rest);
}
