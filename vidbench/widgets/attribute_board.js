// A caption with the attention over each word, the attributes behind it, and controls to edit them.

const percent = (fraction) => `${100 * fraction}%`;

function button(parent, className, text, label, onclick) {
  const node = element(parent, "button", className, text);
  if (label) Object.assign(node, { title: label, ariaLabel: label });
  return Object.assign(node, { onclick });
}

export default {
  render({ model, el }) {
    const root = element(el, "div", "vb-part vb-board mathjax_ignore");
    const [sentence, columns, editor, lists] = ["sentence", "columns", "editor", "lists"].map((name) =>
      element(root, "div", `vb-${name}`),
    );
    const send = (event, ...values) => model.send({ event, arguments: values });
    let mixture;

    function drawColumn(column, title, colour, rows) {
      const { edits, words } = model.get("board");
      column.replaceChildren();
      column.style.setProperty("--colour", colour);
      heading(column, title);
      for (const [name, probability] of rows) {
        const row = element(column, "div", "vb-attribute");
        row.dataset.name = name;
        row.classList.toggle("vb-written", words.some(({ text }) => text === name));
        row.classList.toggle("vb-edited", edits.some(([edited]) => edited === name));
        const bar = element(row, "span", "vb-probability");
        bar.style.setProperty("--share", percent(probability));
        element(bar, "span", "", name).title = name;
        element(bar, "span", "", probability.toFixed(2));
        button(row, "", "+", `Raise ${name}`, () => send("edit", name, 1));
        button(row, "", "−", `Remove ${name}`, () => send("edit", name, 0));
      }
    }

    function drawMixture() {
      const { words, grey } = model.get("board");
      const index = Math.min(model.get("word"), words.length - 1);
      sentence.querySelectorAll(".vb-word").forEach((node, i) => node.classList.toggle("vb-current", i === index));
      if (mixture) drawColumn(mixture, `mixed for “${words[index].text}”`, grey, words[index].mixed);
    }

    function drawSentence() {
      const { title, words, modalities, attends } = model.get("board");
      sentence.replaceChildren();
      heading(sentence, title, attends ? modalities.map(({ name, colour }) => [name, colour]) : []);
      const line = element(sentence, "div", "vb-words");
      words.forEach(({ text, attention }, index) => {
        const word = Object.assign(element(line, "div", "vb-word"), { tabIndex: 0 });
        word.onpointerenter = word.onfocus = () => {
          model.set("word", index);
          model.save_changes();
        };
        const stack = Object.assign(element(word, "div", "vb-stack"), { hidden: !attends });
        attention.forEach((weight, i) => {
          const part = element(stack, "div", "", weight >= 0.16 ? weight.toFixed(2) : "");
          part.title = `${modalities[i].name}: ${weight.toFixed(2)}`;
          part.style.height = percent(weight);
          part.style.setProperty("--colour", modalities[i].colour);
        });
        element(word, "div", "vb-token", text);
      });
    }

    const input = Object.assign(element(editor, "input"), { placeholder: "any attribute", ariaLabel: "Attribute" });
    const choices = Object.assign(element(editor, "datalist"), { id: `vb-${Math.random().toString(36).slice(2)}` });
    input.setAttribute("list", choices.id);
    for (const name of model.get("attributes")) element(choices, "option").value = name;
    const editTyped = (value) => input.value.trim() && send("edit", input.value.trim(), value);
    input.onkeydown = (event) => event.key === "Enter" && !event.isComposing && editTyped(1);
    button(editor, "", "Raise", "", () => editTyped(1));
    button(editor, "", "Remove", "", () => editTyped(0));
    const status = element(editor, "span", "vb-status");

    function drawStatus() {
      const { edits, note } = model.get("board");
      status.replaceChildren();
      for (const [name, value] of edits) {
        button(status, "vb-chip", `${name} = ${value} ×`, `Restore ${name}`, () => send("edit", name, null));
      }
      if (edits.length > 1) button(status, "", "Reset", "", () => send("reset"));
      element(status, "span", "vb-notice", note).role = "status";
    }

    function drawScroller(title, className) {
      const column = element(lists, "div");
      heading(column, title);
      return element(column, "div", className);
    }

    function drawLists() {
      const { beams, beam, references } = model.get("board");
      const scrolled = lists.querySelector(".vb-beams")?.scrollTop ?? 0;
      lists.replaceChildren();
      const found = drawScroller("Beams, with their scores", "vb-beams");
      beams.forEach(([caption, score], index) => {
        const row = button(found, "vb-beam", "", "", () => send("beam", index));
        row.classList.toggle("vb-current", index === beam);
        element(row, "span", "", caption).dir = "auto";
        element(row, "span", "vb-notice", score.toFixed(2));
      });
      found.scrollTop = beam ? scrolled : 0;
      if (!references.length) return;
      const said = drawScroller(`References (${references.length})`, "vb-references");
      for (const caption of references) element(said, "div", "", caption).dir = "auto";
    }

    function draw() {
      const { modalities, attends, right_to_left } = model.get("board");
      drawSentence();
      sentence.lastChild.dir = right_to_left ? "rtl" : "ltr";
      columns.replaceChildren();
      for (const { name, colour, top } of modalities) drawColumn(element(columns, "div"), name, colour, top);
      mixture = attends ? element(columns, "div", "vb-mixture") : null;
      drawMixture();
      drawStatus();
      drawLists();
    }

    model.on("change:board", draw);
    model.on("change:word", drawMixture);
    draw();
  },
};
