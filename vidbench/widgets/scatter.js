// Points on a plane, to hover over and click.

const MARGIN = 10;
const REACH = 12;

export default {
  render({ model, el }) {
    const root = element(el, "div", "vb-part vb-scatter");
    const content = element(root, "div");
    const tip = tooltip(root);

    function draw() {
      const { title, legend, labels, selected, height, ...columns } = model.get("points");
      const [x, y, kinds] = [columns.x, columns.y, columns.kinds].map(unpacked);
      content.replaceChildren();
      heading(content, title, legend);
      const svg = shape(content, "svg", { height, role: "img", "aria-label": title });
      const width = content.clientWidth;
      const left = (i) => MARGIN + x[i] * (width - 2 * MARGIN);
      const top = (i) => height - MARGIN - y[i] * (height - 2 * MARGIN);

      const dots = legend.map(() => new Set()); // in a crowd, many fall on the same pixel
      kinds.forEach((kind, i) => dots[kind].add(`M${Math.round(left(i))},${Math.round(top(i))}h0`));
      for (let kind = dots.length - 1; kind >= 0; kind--) {
        const size = x.length > 1000 ? 4 : 8;
        shape(svg, "path", { class: "vb-dots", stroke: legend[kind][1], "stroke-width": size, d: [...dots[kind]].join("") });
      }
      if (selected !== null) shape(svg, "circle", { class: "vb-selected", cx: left(selected), cy: top(selected), r: 7 });

      const nearest = ({ clientX, clientY }) => {
        const box = svg.getBoundingClientRect();
        const distances = x.map((_, i) => Math.hypot(box.left + left(i) - clientX, box.top + top(i) - clientY));
        const index = distances.reduce((best, distance, i) => (distance < distances[best] ? i : best), 0);
        return distances[index] <= REACH ? index : undefined;
      };
      svg.onpointerleave = (event) => tip(event, "");
      svg.onpointermove = (event) => {
        const index = nearest(event);
        tip(event, index === undefined ? "" : [labels[index], legend[kinds[index]][0]].filter(Boolean).join("\n"));
      };
      svg.onclick = (event) => {
        const index = nearest(event);
        if (index !== undefined) model.send({ event: "select", arguments: [index] });
      };
    }

    model.on("change:points", draw);
    draw();
    return whenResized(root, draw);
  },
};
