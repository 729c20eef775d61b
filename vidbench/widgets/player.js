// A video and a timeline that share one time cursor.

const PIECES_AHEAD = { paused: 2, playing: 15 }; // each costs the kernel time, and many videos are opened but never played
const TICK_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];

function clock(seconds, decimals) {
  const rounded = +seconds.toFixed(decimals);
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const start = hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes;
  return `${start}:${(rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0")}`;
}

const once = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));

/** Feed `video` the pieces of the preview at and just after its position, as it plays and seeks. */
async function stream(video, model) {
  const [duration, length] = [model.get("duration"), model.get("piece_seconds")];
  const last = Math.ceil(duration / length) - 1;
  const source = new MediaSource();
  video.src = URL.createObjectURL(source);
  await once(source, "sourceopen");
  URL.revokeObjectURL(video.src);
  source.duration = duration;
  const buffer = source.addSourceBuffer('video/mp4; codecs="avc1.64001f"');

  const isBuffered = (piece) => {
    const [start, end, ranges] = [piece * length, Math.min((piece + 1) * length, duration), buffer.buffered];
    return Array.from(ranges).some((_, i) => ranges.start(i) <= start + 0.01 && ranges.end(i) >= end - 0.01);
  };
  while (true) {
    const current = Math.min(Math.floor(video.currentTime / length), last);
    const wanted = Array.from({ length: PIECES_AHEAD[video.paused ? "paused" : "playing"] }, (_, i) => Math.min(current + i, last));
    const piece = wanted.find((candidate) => !isBuffered(candidate));
    if (piece === undefined) {
      await new Promise((resolve) => (video.onseeking = video.ontimeupdate = resolve));
      continue;
    }
    const bytes = await ask(model, piece);
    buffer.timestampOffset = piece * length;
    buffer.appendBuffer(bytes);
    await once(buffer, "updateend");
    if (!isBuffered(piece)) throw new Error("This browser cannot play the H.264 preview.");
    if (isBuffered(last)) source.endOfStream(); // or the last frames would wait for ever for more
  }
}

class Player {
  constructor(model, parent) {
    this.model = model;
    this.duration = model.get("duration");
    this.visible = model.get("window");
    this.root = element(parent, "div", "vb-part vb-player");
    this.addVideo();
    this.addTransport();
    this.addTimeline();
    this.setTracks();
    this.seek(model.get("time"));
    model.on("change:tracks", () => this.setTracks());
    model.on("change:window", () => this.showWindow(...model.get("window")));
    model.on("msg:custom", ({ event, start, end }) => {
      if (event === "seek") this.seek(start);
      if (event === "play") this.play(start, end);
    });
  }

  addVideo() {
    const hidden = !this.model.get("has_video");
    const video = Object.assign(element(this.root, "video"), { muted: true, playsInline: true, hidden });
    const notice = element(this.root, "div", "vb-notice");
    this.video = video;
    video.onclick = () => this.toggle();
    video.onplay = () => this.follow();
    video.onpause = () => {
      this.follow();
      this.tellPython();
    };
    if (hidden) return;
    stream(video, this.model).catch((error) => {
      video.pause();
      notice.textContent = error.message;
      video.hidden = this.playButton.hidden = true;
    });
  }

  addTransport() {
    const bar = element(this.root, "div", "vb-transport");
    const button = (className, text, title, onclick) => Object.assign(element(bar, "button", className, text), { title, onclick });
    this.playButton = button("vb-play", "Play", "Play or pause", () => this.toggle());
    this.playButton.hidden = this.video.hidden;
    this.readout = element(bar, "span", "vb-time");
    this.seekBar = Object.assign(element(bar, "input"), { type: "range", max: this.duration, step: "any", ariaLabel: "Time" });
    this.seekBar.oninput = () => this.seek(this.seekBar.valueAsNumber);
    this.seekBar.onchange = () => this.tellPython();
    this.zoomButtons = [
      button("vb-zoom-out", "−", "Zoom out", () => this.zoom(2, this.time)),
      button("vb-zoom-in", "+", "Zoom in. Or: Ctrl and the wheel zoom, Shift and the wheel pan", () => this.zoom(0.5, this.time)),
      button("vb-zoom-fit", "Fit", "Show the whole video", () => this.zoom(Infinity, this.time)),
    ];
  }

  addTimeline() {
    const timeline = (this.timeline = element(this.root, "div", "vb-timeline"));
    this.stack = element(timeline, "div");
    this.axis = shape(timeline, "svg", { class: "vb-axis", height: 20 });
    this.dragged = Object.assign(element(timeline, "div", "vb-dragged"), { hidden: true });
    this.cursor = element(timeline, "div", "vb-cursor");
    const tip = tooltip(this.root);
    timeline.onpointerdown = (event) => event.button === 0 && this.press(event);
    timeline.onpointermove = (event) => tip(event, event.buttons ? "" : this.under(event).text);
    timeline.onpointerleave = (event) => tip(event, "");
    timeline.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  /** Stop, and say no more to the kernel, whose side of the widget may be gone. */
  close() {
    this.video.onpause = this.video.onseeking = this.video.ontimeupdate = null;
    this.video.pause();
  }

  // Time

  seek(time) {
    this.stopAt = Infinity;
    this.setTime(clamp(time, 0, this.duration));
    if (!this.video.hidden) this.video.currentTime = this.time;
  }

  play(start, end) {
    this.seek(start);
    this.stopAt = end ?? Infinity;
    if (!this.video.hidden) this.video.play().catch(() => {}); // rejected only when a pause overtakes it
  }

  toggle() {
    this.video.paused ? this.play(this.video.ended ? 0 : this.time) : this.video.pause();
  }

  /** Keep the cursor on the video at every frame. The kernel plays no part in this, so it may be busy. */
  follow() {
    cancelAnimationFrame(this.nextFrame);
    if (this.video.currentTime >= this.stopAt) {
      this.video.pause();
      this.seek(this.stopAt);
    }
    this.setTime(Math.min(this.video.currentTime, this.duration));
    this.playButton.textContent = this.video.paused ? "Play" : "Pause";
    if (!this.video.paused) this.nextFrame = requestAnimationFrame(() => this.follow());
  }

  setTime(time) {
    this.root.dataset.time = this.seekBar.value = this.time = time;
    this.readout.textContent = `${clock(time, 1)} / ${clock(this.duration, 1)}`;
    const [start, end] = this.visible;
    if (time < start || time > end) this.showWindow(time - 0.1 * (end - start), time + 0.9 * (end - start));
    this.placeCursor();
  }

  tellPython() {
    this.model.set("time", this.time);
    this.model.set("window", this.visible);
    this.model.save_changes();
  }

  // Zoom

  showWindow(start, end) {
    const length = clamp(end - start, Math.min(1, this.duration), this.duration);
    const first = clamp(start, 0, this.duration - length);
    this.visible = [first, first + length];
    this.draw();
  }

  zoom(factor, about) {
    const [start, end] = this.visible;
    const length = clamp((end - start) * factor, Math.min(1, this.duration), this.duration);
    const first = about - (length * (about - start)) / (end - start);
    this.showWindow(first, first + length);
    this.tellPython();
  }

  wheel(event) {
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), this.under(event).time);
    } else if (sideways) {
      this.showWindow(this.scale.time(sideways), this.scale.time(sideways + this.scale.width));
      this.tellPython();
    } else {
      return; // the plain wheel scrolls the notebook
    }
    event.preventDefault();
  }

  // Pointer

  /** The time under the pointer, the track there, and what that track says about the spot. */
  under({ clientX, clientY }) {
    const x = clamp(clientX - this.timeline.getBoundingClientRect().left, 0, this.scale.width);
    for (const track of this.tracks) {
      const { top, bottom } = track.svg.getBoundingClientRect();
      if (top <= clientY && clientY <= bottom) return { time: this.scale.time(x), track, ...track.inspect(this.scale, x, clientY - top) };
    }
    return { time: this.scale.time(x) };
  }

  /** A click seeks, or selects a bar. A drag scrubs, or on a draggable track marks out a span. */
  async press(down) {
    const { time, track, index } = this.under(down);
    const hasMoved = (event) => Math.abs(event.clientX - down.clientX) > 3;
    const span = (event) => [time, this.under(event).time].sort((a, b) => a - b);
    const move = (event) => {
      if (!track?.draggable) return this.seek(this.under(event).time);
      const [left, right] = span(event).map(this.scale.x);
      this.dragged.hidden = false;
      Object.assign(this.dragged.style, { left: `${left}px`, width: `${right - left}px` });
    };
    this.seek(time);
    this.timeline.setPointerCapture(down.pointerId);
    this.timeline.addEventListener("pointermove", move);
    const up = await new Promise((resolve) => (this.timeline.onpointerup = this.timeline.onpointercancel = resolve));
    this.timeline.removeEventListener("pointermove", move);
    this.dragged.hidden = true;
    if (up.type === "pointercancel") return;
    if (hasMoved(up) && track?.draggable) {
      this.model.send({ event: "drag", arguments: span(up) });
    } else if (!hasMoved(up) && index !== undefined) {
      if (track.plays) this.play(track.starts[index], track.ends[index]);
      this.model.send({ event: "select", arguments: [track.title, index] });
    }
    this.tellPython();
  }

  // Drawing

  setTracks() {
    this.stack.replaceChildren();
    this.tracks = this.model.get("tracks").map((state) => new TRACKS[state.type](this.stack, state));
    for (const node of [this.timeline, ...this.zoomButtons]) node.hidden = !this.tracks.length;
    this.draw();
  }

  draw() {
    const [start, end] = this.visible;
    const width = this.timeline.clientWidth || 1;
    const x = (time) => (width * (time - start)) / (end - start);
    this.scale = { start, end, width, x, time: (pixel) => start + (pixel * (end - start)) / width };
    for (const track of this.tracks) track.draw(this.scale);

    const step = TICK_STEPS.find((seconds) => x(start + seconds) >= 70) ?? end - start;
    this.axis.replaceChildren();
    for (let tick = Math.ceil(start / step); tick * step <= end; tick++) {
      const at = x(tick * step);
      const anchor = at < 20 ? "start" : at > width - 20 ? "end" : "middle";
      shape(this.axis, "path", { d: `M${at},0v4` });
      shape(this.axis, "text", { x: at, y: 16, "text-anchor": anchor }, clock(tick * step, step < 1 ? 1 : 0));
    }
    this.placeCursor();
  }

  placeCursor() {
    this.cursor.hidden = this.time < this.scale.start || this.time > this.scale.end;
    this.cursor.style.left = `${this.scale.x(this.time)}px`;
  }
}

export default {
  render({ model, el }) {
    const player = new Player(model, el);
    const stopWatching = whenResized(player.root, () => player.draw());
    return () => {
      stopWatching();
      player.close();
    };
  },
};
