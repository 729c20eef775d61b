// Rows of thumbnails. Tiles appear at once, and their pictures follow one at a time.

export default {
  render({ model, el }) {
    const root = element(el, "div", "vb-part vb-gallery");
    const pictures = new Map();
    let [loading, timer] = [false, undefined];

    async function load() {
      if (loading) return;
      loading = true;
      for (let image; (image = root.querySelector("img:not([src])")); ) {
        const { key } = image.dataset;
        if (!pictures.has(key)) {
          const url = (bytes) => URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" }));
          pictures.set(key, await ask(model, JSON.parse(key)).then(url, () => null));
        }
        pictures.get(key) ? (image.src = pictures.get(key)) : image.remove();
      }
      loading = false;
    }

    function draw() {
      root.replaceChildren();
      for (const { title, colour, keys, captions } of model.get("shelves")) {
        const shelf = element(root, "div", "vb-shelf");
        shelf.dataset.title = title;
        shelf.style.setProperty("--colour", colour);
        heading(shelf, title);
        const tiles = element(shelf, "div", "vb-tiles");
        keys.forEach((key, i) => {
          const tile = Object.assign(element(tiles, "button", "vb-tile"), { title: captions[i] });
          tile.onclick = () => model.send({ event: "select", arguments: [key] });
          if (model.get("has_pictures")) {
            const image = Object.assign(element(tile, "img"), { alt: "" });
            image.dataset.key = JSON.stringify(key);
            if (pictures.get(image.dataset.key)) image.src = pictures.get(image.dataset.key);
          }
          element(tile, "span", "", captions[i]);
        });
      }
      clearTimeout(timer);
      timer = setTimeout(load, 200); // while a slider moves, the kernel has better things to do
    }

    model.on("change:shelves", draw);
    draw();
    return () => {
      root.replaceChildren(); // which leaves nothing to load
      pictures.forEach((url) => URL.revokeObjectURL(url));
    };
  },
};
