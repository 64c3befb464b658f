// The flame graph: callers above, the lines that they called below, each as wide as its time.

const FLAME_VIEWS = [
  { title: "Slow calls", weight: "slow", hint: "The samples taken during slow calls." },
  { title: "Whole run", weight: "all", hint: "A thin sample of all time in monitored calls and steps, slow or not." },
  { title: "Difference", weight: "slow", compares: true, hint: "Widths are those of the slow calls. Colours compare each box's share there with its share of the whole run." },
];
const NARROWEST_BOX = 1 / 800;
const CHARACTER_WIDTH = 7.2;

const isCode = (frame) => frame.kind === "user" || frame.kind === "library";
const lineOf = ({ file, line }) => (line ? `${file}:${line}` : file);
const percent = (share) => `${Number((100 * share).toPrecision(share < 0.1 ? 2 : 3))}%`;

// Each node is `[parent, frame, ms in slow calls, ms in the whole run]` without its callees, and follows its parent.
function stacksOf({ frames, nodes }) {
  const paths = [];
  for (const [parent, frame] of nodes) paths.push(parent == null ? [] : [...paths[parent], frames[frame]]);
  return nodes.map(([, , slow, all], at) => ({ frames: paths[at], slow, all })).filter(({ slow, all }) => slow + all > 0);
}

// Folding leaves the first frame of each chain within one library, and the innermost frame of all.
function flameTree(stacks, folds) {
  const box = (frame, parent) => ({ frame, parent, slow: 0, all: 0, children: new Map(), folded: new Set() });
  const root = box({ kind: "group", name: "all" }, null);
  for (const { frames, slow, all } of stacks) {
    const path = [root];
    frames.forEach((frame, at) => {
      const caller = path.at(-1);
      const isInnermost = !frames[at + 1] || !isCode(frames[at + 1]);
      if (folds && frame.library && frame.library === caller.frame.library && !isInnermost) return caller.folded.add(frame);
      if (!caller.children.has(frame)) caller.children.set(frame, box(frame, caller));
      path.push(caller.children.get(frame));
    });
    for (const each of path) Object.assign(each, { slow: each.slow + slow, all: each.all + all });
  }
  return root;
}

function boxLabel({ frame, folded }, ms, characters) {
  if (frame.kind === "group") return `${frame.name}: ${milliseconds(ms)}`;
  if (!isCode(frame)) return frame.name;
  const place = lineOf(frame).split("/").at(-1);
  if (frame.kind === "library") return `${frame.library}: ${frame.name} ${folded.size > 0 ? "…" : place}`;
  // In a narrow box the line's number says more than the start of the file's name.
  const isNarrow = frame.line > 0 && frame.name.length + place.length >= characters;
  return [element("b", "", frame.name), isNarrow ? `:${frame.line}` : ` ${place}`];
}

function boxTip(box, root) {
  const time = (weight, of) => root[weight] > 0 && (box[weight] > 0
    ? `${milliseconds(box[weight])}, ${percent(box[weight] / root[weight])} of ${of}`
    : `not seen in ${of}`);
  const folded = box.folded.size > 0 && `with ${whole(box.folded.size)} more of ${box.frame.library}'s lines folded into it`;
  const title = element("b", "", box.frame.name);
  return [title, isCode(box.frame) && lineOf(box.frame), folded, time("slow", "the slow calls"), time("all", "the samples of the whole run")];
}

// The boxes to draw while `focus` fills the width, each with its row, and its left end and width from 0 to 1.
function flameLayout(focus, weight) {
  const placed = [];
  for (let box = focus; box; box = box.parent) placed.unshift({ box, left: 0, width: 1, isAbove: box !== focus });
  placed.forEach((place, row) => (place.row = row));
  for (let at = placed.length - 1; at < placed.length; at++) {
    let { box: parent, row, left } = placed[at];
    for (const box of [...parent.children.values()].sort((a, b) => b[weight] - a[weight])) {
      const width = box[weight] / focus[weight];
      if (width >= NARROWEST_BOX) placed.push({ box, row: row + 1, left, width });
      left += width;
    }
  }
  return placed;
}

function flameLegend(view, frames) {
  const key = (kind, meaning) => element("span", "", swatch(kind), meaning);
  if (view.compares) return [key("grew", "a larger share of slow calls"), key("shrank", "a smaller share"), element("span", "", element("b", "", "bold"), " is your code")];
  const kinds = [["user", "your code"], ["library", "libraries"], ...data.causes];
  return kinds.filter(([kind]) => frames.some((frame) => frame.kind === kind)).map(([kind, meaning]) => key(kind, meaning));
}

function showFlames(flames) {
  const stacks = stacksOf(flames);
  const [graph, hint, keys, found] = [element("div", "flame"), element("p", "hint"), element("p", "legend"), element("span", "hint found")];
  const search = Object.assign(element("input"), { type: "search", placeholder: "Search functions and files", ariaLabel: "Search the stacks" });
  const folds = Object.assign(element("input"), { type: "checkbox", checked: flames.frames.some(({ kind }) => kind === "user") });
  const zoomOut = element("button", "", "Zoom out");
  let root = flameTree(stacks, folds.checked);
  let focus = root;
  const views = FLAME_VIEWS.filter(({ weight, compares }) => root[weight] > 0 && (!compares || root.all > 0));
  let view = views[0];
  const tabs = views.map(({ title }) => element("button", "", title));

  function draw() {
    const { weight } = view;
    while (focus[weight] === 0) focus = focus.parent;
    const wanted = search.value.trim().toLowerCase();
    const matches = new Set(flames.frames.filter((frame) => wanted && `${frame.name} ${lineOf(frame) ?? ""}`.toLowerCase().includes(wanted)));
    const matched = stacks.filter(({ frames }) => frames.some((frame) => matches.has(frame))).reduce((sum, stack) => sum + stack[weight], 0);
    const placed = flameLayout(focus, weight);
    const growth = (box) => box.slow / root.slow - box.all / root.all;
    // A few points of difference are chance, and must not glow.
    const fullGrowth = placed.reduce((most, { box }) => Math.max(most, Math.abs(growth(box))), 0.25);
    const graphWidth = graph.clientWidth;
    const boxElement = ({ box, row, left, width, isAbove }) => {
      const characters = (width * graphWidth) / CHARACTER_WIDTH;
      const node = element("div", isCode(box.frame) || box.frame.kind === "group" ? box.frame.kind : "state", characters > 3 && boxLabel(box, box[weight], characters));
      const strength = percent(0.75 * Math.sqrt(Math.abs(growth(box)) / fullGrowth));
      const compared = `color-mix(in srgb, var(--${growth(box) > 0 ? "grew" : "shrank"}) ${strength}, var(--library))`;
      const background = view.compares ? compared : `var(--${box.frame.kind}, var(--library))`;
      Object.assign(node.style, { top: `calc(${row} * var(--row))`, left: `${100 * left}%`, width: `${100 * width}%`, background });
      node.classList.toggle("above", Boolean(isAbove));
      // Nothing lies below a sleep, so there is room for all of its file or peer.
      node.classList.toggle("wraps", node.matches(".state") && box.children.size === 0 && characters > 10);
      node.classList.toggle("match", [box.frame, ...box.folded].some((frame) => matches.has(frame)));
      node.onmousemove = (event) => showTip(event, ...boxTip(box, root));
      node.onclick = () => zoom(box);
      return node;
    };
    graph.replaceChildren(...placed.map(boxElement));
    const lowest = [graph.lastChild, ...graph.querySelectorAll(".wraps")];
    graph.style.height = `${Math.max(...lowest.map((node) => node.offsetTop + node.offsetHeight))}px`;
    graph.classList.toggle("compares", Boolean(view.compares));
    graph.classList.toggle("searched", wanted !== "");
    found.textContent = !wanted ? "" : matched > 0 ? `${milliseconds(matched)}, ${percent(matched / root[weight])}` : "no match";
    hint.textContent = `${view.hint} Callers are above, and width is time. Click a box to zoom.`;
    keys.replaceChildren(...flameLegend(view, placed.map(({ box }) => box.frame)));
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", views[index] === view));
    zoomOut.hidden = focus === root;
  }

  function zoom(box) {
    focus = box;
    hideTip();
    draw();
  }

  tabs.forEach((tab, index) => (tab.onclick = () => ((view = views[index]), draw())));
  search.oninput = draw;
  folds.onchange = () => zoom((root = flameTree(stacks, folds.checked)));
  zoomOut.onclick = () => zoom(root);
  graph.onmouseout = hideTip;
  const controls = element("div", "controls", element("div", "tabs", tabs), zoomOut, found, search, element("label", "", folds, " Fold libraries"));
  section("Flame graph", controls, hint, keys, element("div", "flames", graph), element("p", "hint", prose(flames.note)));
  draw();
}
