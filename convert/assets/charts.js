// The charts, drawn by uPlot.

// Round values that span a logarithmic axis with at most about six labels.
function logSplits(plot, axis, least, most) {
  const decades = Math.log10(most / least);
  const multiples = decades > 2.6 ? [1] : decades > 1.9 ? [1, 3] : decades > 1.2 ? [1, 2, 5] : decades > 0.5 ? [1, 2, 3, 5, 7] : [1, 1.2, 1.5, 2, 3, 4, 5, 7];
  const splits = [];
  for (let power = Math.floor(Math.log10(least)); power <= Math.log10(most); power++) {
    splits.push(...multiples.map((multiple) => multiple * 10 ** power));
  }
  return splits.filter((value) => value >= least && value <= most);
}

// `along` has `format`, `least`, `most`, and may have `log`, `label` and `steps`, the allowed distances of ticks.
function axis(along, size) {
  const line = { stroke: theme("grid"), width: 1 };
  return {
    stroke: theme("muted"),
    font: "12px system-ui, sans-serif",
    labelFont: "12px system-ui, sans-serif",
    label: along.label,
    labelSize: 18,
    size,
    grid: line,
    ticks: { ...line, size: 4 },
    values: (plot, splits) => splits.map((value) => along.format(value)),
    ...(along.log && { splits: logSplits, filter: (plot, splits) => splits }),
    ...(along.steps && { incrs: along.steps }),
    ...(along.splits && { splits: along.splits }),
  };
}

// `paint(plot)` draws the marks, and `describe(plot, left, top)` gives the lines of the tip at a place.
function chart(holder, { height, x, y, paint, describe, zoom = false }) {
  const scale = (along, zooms) => ({
    time: false,
    auto: false,
    distr: along.log ? 3 : 1,
    dir: along.downwards ? -1 : 1,
    min: along.least,
    max: along.most,
    range: (plot, least, most) => (zooms && least != null ? [least, most] : [along.least, along.most]),
  });
  const draw = (plot) => {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    paint(plot);
    ctx.restore();
  };
  const options = {
    width: holder.clientWidth,
    height,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { x: false, y: false, points: { show: false }, drag: { x: zoom, y: false } },
    scales: { x: scale(x, zoom), y: scale(y, false) },
    axes: [axis(x, 28), axis(y, 62)],
    series: [{}, { paths: () => null, points: { show: false } }],
    hooks: { draw: [draw] },
  };
  const plot = new uPlot(options, [[x.least, x.most], [y.least, y.most]], holder);
  plot.over.ondblclick = () => plot.setScale("x", { min: x.least, max: x.most });
  plot.over.onmouseleave = hideTip;
  plot.over.onmousemove = (event) => {
    const box = plot.over.getBoundingClientRect();
    const lines = describe(plot, event.clientX - box.left, event.clientY - box.top);
    if (lines) showTip(event, ...lines);
    else hideTip();
  };
  const observer = new ResizeObserver(() => {
    if (!holder.isConnected) {
      observer.disconnect();
      plot.destroy();
    } else if (holder.clientWidth !== plot.width) {
      plot.setSize({ width: holder.clientWidth, height });
    }
  });
  observer.observe(holder);
}

function extent(values) {
  return values.reduce(([least, most], value) => [Math.min(least, value), Math.max(most, value)], [Infinity, -Infinity]);
}

function durationAxis(values) {
  const [least, most] = extent(values);
  return { log: true, least: Math.max(least, 1e-5) / 1.25, most: Math.max(most, 1e-5) * 1.25, format: milliseconds };
}

// Each point has `x`, `ms`, `kind` and `lines`. `median` is drawn as a line.
function scatter(holder, points, { height, label, format, zoom, median }) {
  const [least, most] = extent(points.map((point) => point.x));
  const margin = (most - least) / 50 || 1;
  const usualFirst = [...points].sort((a, b) => (b.kind === "usual") - (a.kind === "usual"));
  const colours = new Map(points.map((point) => [point.kind, null]));
  colours.forEach((_, kind) => colours.set(kind, theme(kind)));
  // Faint points show a crowd's density, but a few of them would be missed.
  const [usualRadius, usualAlpha] = points.length > 300 ? [2, 0.55] : [2.5, 0.9];
  const paint = (plot) => {
    plot.ctx.fillStyle = theme("muted");
    if (median) plot.ctx.fillRect(plot.bbox.left, plot.valToPos(median, "y", true), plot.bbox.width, 1);
    for (const { x, ms, kind } of usualFirst) {
      const radius = (kind === "usual" ? usualRadius : 3.5) * devicePixelRatio;
      Object.assign(plot.ctx, { fillStyle: colours.get(kind), globalAlpha: kind === "usual" ? usualAlpha : 0.9 });
      plot.ctx.beginPath();
      plot.ctx.arc(plot.valToPos(x, "x", true), plot.valToPos(ms, "y", true), radius, 0, 2 * Math.PI);
      plot.ctx.fill();
    }
  };
  const describe = (plot, left, top) => {
    let [nearest, within] = [null, 14];
    for (const point of usualFirst) {
      const distance = Math.hypot(plot.valToPos(point.x, "x") - left, plot.valToPos(point.ms, "y") - top);
      if (distance <= within) [nearest, within] = [point, distance];
    }
    return nearest?.lines();
  };
  const x = { least: least - margin, most: most + margin, label, format: (value) => (value < 0 ? "" : format(value)) };
  const y = durationAxis([...points.map((point) => point.ms), median || points[0].ms]);
  chart(holder, { height, x, y, paint, describe, zoom });
}

// Each bar is `[from, to, calls]`. Both axes are logarithmic, so that one slow call shows beside a million.
function histogram(holder, bars, height) {
  const y = { log: true, least: 0.6, most: extent(bars.map((bar) => bar[2]))[1] * 1.5, label: "calls" };
  y.format = (value) => (Number.isInteger(value) ? compact(value) : "");
  const paint = (plot) => {
    plot.ctx.fillStyle = theme("accent");
    for (const [from, to, calls] of bars) {
      const [left, right] = [from, to].map((ms) => plot.valToPos(ms, "x", true));
      const [top, bottom] = [calls, y.least].map((value) => plot.valToPos(value, "y", true));
      plot.ctx.fillRect(left, top, Math.max(right - left - 1, 1), bottom - top);
    }
  };
  const describe = (plot, left) => {
    const ms = plot.posToVal(left, "x");
    const bar = bars.find(([from, to]) => from <= ms && ms < to);
    return bar && [`${whole(bar[2])} of ${milliseconds(bar[0])} to ${milliseconds(bar[1])}`];
  };
  const x = { ...durationAxis(bars.flatMap((bar) => bar.slice(0, 2))), label: "duration" };
  chart(holder, { height, x, y, paint, describe });
}

// Rows and columns are `[first, last]`. A cell is `[ms, rank]`, or null. `full` is the time with the full colour.
function heatMap(holder, { rows, columns, cells }, full) {
  const along = (bins, label) => ({
    least: -0.5,
    most: bins.length - 0.5,
    label,
    steps: [1, 2, 4, 8, 16, 32, 64],
    format: (index) => bins[index]?.[0] ?? "",
  });
  const paint = (plot) => {
    const edge = (index, scale) => Math.round(plot.valToPos(index - 0.5, scale, true));
    const fill = (index, colour, alpha, grow) => {
      const [row, column] = [Math.floor(index / columns.length), index % columns.length];
      const [left, top] = [edge(column, "x"), edge(row, "y")];
      Object.assign(plot.ctx, { fillStyle: colour, globalAlpha: alpha });
      plot.ctx.fillRect(left, top - grow, edge(column + 1, "x") - left, edge(row + 1, "y") - top + 2 * grow);
    };
    const [ground, absent, heat] = ["panel", "usual", "heat"].map(theme);
    cells.forEach((cell, index) => fill(index, cell ? ground : absent, 1, 0));
    // A thin row that is far behind is drawn thicker, so that it is not missed.
    const thicker = (ms) => (rows.length > 64 && ms > full / 2 ? devicePixelRatio : 0);
    cells.forEach((cell, index) => cell && fill(index, heat, Math.min(cell[0] / full, 1) ** 1.5, thicker(cell[0])));
  };
  const describe = (plot, left, top) => {
    const [column, row] = [Math.round(plot.posToVal(left, "x")), Math.round(plot.posToVal(top, "y"))];
    if (!rows[row] || !columns[column]) return null;
    const named = (noun, [first, last]) => (first === last ? `${noun} ${first}` : `${noun}s ${first}-${last}`);
    const cell = cells[row * columns.length + column];
    const what = cell ? `rank ${cell[1]} is ${milliseconds(cell[0])} behind` : "no calls";
    return [what, `${named("rank", rows[row])}, ${named("step", columns[column])}`];
  };
  const height = 60 + rows.length * Math.max(3, Math.min(26, Math.floor(384 / rows.length)));
  chart(holder, { height, x: along(columns, "step"), y: { ...along(rows, "rank"), downwards: true }, paint, describe });
}
