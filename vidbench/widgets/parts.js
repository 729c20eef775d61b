// What every part's script can use. Users' text only ever goes into textContent, so it is never read as HTML.

function element(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function shape(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

/** A title and its legend, which is a list of [name, colour]. */
function heading(parent, title, legend = []) {
  const line = element(parent, "div", "vb-heading");
  element(line, "span", "vb-title", title);
  for (const [name, colour] of legend) element(line, "span", "vb-key", name).style.setProperty("--colour", colour);
}

/** A function that shows text beside the pointer, or hides it if there is none. */
function tooltip(root) {
  const tip = Object.assign(element(root, "div", "vb-tip"), { hidden: true });
  return (event, text) => {
    const box = root.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    Object.assign(tip, { hidden: !text, textContent: text });
    tip.style.left = `${x < box.width / 2 ? x + 12 : x - 12 - tip.offsetWidth}px`;
    tip.style.top = `${Math.max(0, y - 6 - tip.offsetHeight)}px`;
  };
}

/** The numbers that `packed` sent from Python. */
function unpacked(view) {
  return new Float32Array(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
}

/** The bytes of `Part.answer(question)`. */
function ask(model, question) {
  const id = Math.random().toString(36);
  return new Promise((resolve, reject) => {
    const listen = (message, buffers) => {
      if (message.id !== id) return;
      model.off("msg:custom", listen);
      message.error ? reject(new Error(message.error)) : resolve(buffers[0]);
    };
    model.on("msg:custom", listen);
    model.send({ event: "question", id, question });
  });
}

/**
 * Call `draw` when `node` gets its size and whenever that changes. Returns a function that stops this.
 * JupyterLab hides a notebook to switch tabs or themes, which gives `node` no width for a while. The browser calls `draw`
 * again before it paints, so that is never seen. `draw` must leave the size of `node` as it is.
 */
function whenResized(node, draw) {
  const observer = new ResizeObserver(draw);
  observer.observe(node);
  return () => observer.disconnect();
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
