// The tracks of a timeline. Each draws itself through `scale`, which maps the visible seconds to pixels.

/** The index of the first of the sorted `times` that is not before `time`. */
function bisect(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    times[middle] < time ? (low = middle + 1) : (high = middle);
  }
  return low;
}

class Track {
  constructor(parent, state) {
    Object.assign(this, state);
    this.node = element(parent, "div", "vb-track");
    this.node.dataset.title = this.title;
    heading(this.node, this.title, this.legend);
    const plot = element(this.node, "div", "vb-plot");
    this.svg = shape(plot, "svg", { height: this.height, role: "img", "aria-label": this.title });
    if (this.limits) {
      element(plot, "span", "vb-limit", +this.limits[0].toPrecision(2)).style.bottom = 0;
      element(plot, "span", "vb-limit", +this.limits[1].toPrecision(2)).style.top = 0;
    }
  }

  y(value) {
    const [low, high] = this.limits;
    return 3 + ((this.height - 6) * (high - value)) / (high - low);
  }
}

class Curves extends Track {
  constructor(parent, state) {
    super(parent, { ...state, times: unpacked(state.times), lines: state.lines.map(unpacked) });
  }

  /** Samples that share a column of pixels become one stroke from lowest to highest, so no peak is lost. */
  outline(values, scale) {
    const { times } = this;
    const end = Math.min(bisect(times, scale.end) + 1, times.length);
    const points = [];
    for (let i = Math.max(bisect(times, scale.start) - 1, 0), next; i < end; i = next) {
      const x = Math.round(scale.x(times[i]));
      let [low, high] = [values[i], values[i]];
      for (next = i + 1; next < end && Math.round(scale.x(times[next])) === x; next++) {
        [low, high] = [Math.min(low, values[next]), Math.max(high, values[next])];
      }
      if (this.steps && i > 0 && next === i + 1) {
        const edge = scale.x((times[i - 1] + times[i]) / 2);
        points.push([edge, values[i - 1]], [edge, values[i]]);
      }
      const isRising = values[next - 1] > values[i];
      points.push([x, isRising ? low : high]);
      if (low < high) points.push([x, isRising ? high : low]);
    }
    if (!points.length) return "";
    const held = [[Math.min(0, points[0][0]), points[0][1]], ...points];
    const path = held.map(([x, value]) => `${x},${this.y(value).toFixed(1)}`).join("L");
    return `M${path}H${Math.max(scale.width, points.at(-1)[0])}`;
  }

  draw(scale) {
    this.svg.replaceChildren();
    for (const level of this.levels) shape(this.svg, "path", { class: "vb-level", d: `M0,${this.y(level)}H${scale.width}` });
    const isCrowded = bisect(this.times, scale.end) - bisect(this.times, scale.start) > scale.width / 2;
    for (let i = this.lines.length - 1; i >= 0; i--) {
      const pen = { stroke: this.legend[i][1], "stroke-width": isCrowded ? 1 : 1.7 };
      shape(this.svg, "path", { class: "vb-line", ...pen, d: this.outline(this.lines[i], scale) });
    }
  }

  inspect(scale, x) {
    const time = scale.time(x);
    const after = Math.min(bisect(this.times, time), this.times.length - 1);
    const nearest = after > 0 && time - this.times[after - 1] < this.times[after] - time ? after - 1 : after;
    return { text: this.lines.map((values, i) => `${this.legend[i][0]}: ${values[nearest].toFixed(2)}`).join("\n") };
  }
}

class Spans extends Track {
  constructor(parent, state) {
    const [starts, ends, places, kinds] = [state.starts, state.ends, state.places, state.kinds].map(unpacked);
    super(parent, { ...state, starts, ends, places, kinds });
    this.node.dataset.count = starts.length;
  }

  /** The bars in view. One's place is its score on a track with limits, and otherwise its lane. */
  *bars(scale) {
    const lane = this.height / this.lanes;
    const height = this.limits ? 5 : Math.max(lane - 3, 1);
    for (let index = 0; index < this.starts.length; index++) {
      if (this.ends[index] < scale.start || this.starts[index] > scale.end) continue;
      const x = Math.max(scale.x(this.starts[index]), -2);
      const width = Math.max(Math.min(scale.x(this.ends[index]), scale.width + 2) - x, 1);
      const middle = this.limits ? this.y(this.places[index]) : (this.places[index] + 0.5) * lane;
      yield { index, x, y: middle - height / 2, width, height };
    }
  }

  draw(scale) {
    const bars = [...this.bars(scale)];
    const outlines = this.colours.map(() => new Set()); // zoomed out, many bars fall on the same pixels
    for (const { index, x, y, width, height } of bars) {
      const across = Math.round(width);
      outlines[this.kinds[index]].add(`M${Math.round(x) + 0.5},${Math.round(y) + 0.5}h${across}v${height}h${-across}z`);
    }
    this.svg.replaceChildren();
    for (let kind = outlines.length - 1; kind >= 0; kind--) {
      const colour = this.colours[kind];
      shape(this.svg, "path", { class: "vb-bars", fill: colour, stroke: colour, d: [...outlines[kind]].join("") });
    }
    for (const { index, ...box } of bars) {
      if (index === this.selected) shape(this.svg, "rect", { class: "vb-selected", ...box });
      if (box.height < 12 || box.width < 28 || !this.labels[index]) continue;
      shape(shape(this.svg, "svg", box), "text", { x: 5, y: box.height / 2 + 4 }, this.labels[index]);
    }
  }

  inspect(scale, x, y) {
    const off = (bar) => Math.abs(y - bar.y - bar.height / 2);
    const near = (bar) => bar.x - 2 <= x && x <= bar.x + bar.width + 2 && off(bar) <= bar.height / 2 + 2;
    const [bar] = [...this.bars(scale)].filter(near).sort((a, b) => off(a) - off(b) || a.width - b.width);
    if (!bar) return {};
    const { index } = bar;
    const times = `${this.starts[index].toFixed(2)} to ${this.ends[index].toFixed(2)} s`;
    const score = this.limits && `score ${this.places[index].toFixed(2)}`;
    const lines = new Set([this.labels[index], this.legend[this.kinds[index]]?.[0], times, score]);
    return { index, text: [...lines].filter(Boolean).join("\n") };
  }
}

const TRACKS = { Curves, Spans };
