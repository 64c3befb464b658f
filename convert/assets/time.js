// Where the run's time went: the breakdown as a bar, and the time of each step.

// Each piece has `name`, `ms`, and the `kind` that is its colour.
function breakdownBar(pieces) {
  const runMs = pieces.reduce((sum, { ms }) => sum + ms, 0);
  const piece = ({ name, kind, ms }) => {
    const node = element("span", kind, ms > runMs / 15 && name);
    Object.assign(node.style, { flexGrow: (1000 * ms) / runMs, background: `var(--${kind})` });
    node.onmousemove = (event) => showTip(event, `${name}: ${milliseconds(ms)}`);
    node.onmouseleave = hideTip;
    return node;
  };
  const key = ({ name, kind }) => element("span", "", swatch(kind), name);
  return element("div", "", element("div", "breakdown", pieces.map(piece)), element("p", "legend", pieces.map(key)));
}

function showSteps(steps) {
  const points = pointsOf(steps, steps.numbers, stepMeanings);
  const hints = [
    `The line is the median, ${milliseconds(steps.median_ms)}.`,
    steps.processes > 1 && `Each of the ${whole(steps.processes)} processes has its own points. A slow step is shown once, with a cause other than waiting if there is one.`,
    points.length < steps.calls && `Shown: ${whole(points.length)} of ${whole(steps.calls)}, the slowest among them.`,
    "Drag to zoom, double-click to undo.",
  ];
  const parent = section("Step time", element("p", "hint", hints.filter(Boolean).join(" ")), legend(steps.kinds, stepMeanings));
  const format = (value) => (Number.isInteger(value) ? whole(value) : "");
  scatter(holderIn(parent), points, { height: 260, label: "step", format, zoom: true, median: steps.median_ms });
}
