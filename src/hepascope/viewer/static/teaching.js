// The Teach tab on one slide: outlines, the map that they give, and the tiles to ask about next.

import { get, send } from "./api.js";
import { byId, counted, element, notify, percent, swatch } from "./dom.js";
import { offerPatterns } from "./patterns.js";
import { Pen } from "./pen.js";
import { gallery, outlined, toLatLng } from "./stage.js";

// The first mapping replaces the study's classes, and so waits to be asked for. After it, the map follows every change.
let followsOutlines = false;

export class Teaching {
  constructor(stage, overlays, outbox) {
    Object.assign(this, { stage, overlays, outbox, saved: [], shapes: L.layerGroup() });
    this.pen = new Pen(stage.map, (ring) => this.add({ name: this.held, polygons: [[ring]] }));
    for (const id of ["pens", "outlines", "doubts"]) byId(id).replaceChildren();
    byId("learn").onclick = () => this.learn();
    document.onkeydown = (event) => event.key === "Escape" && this.hold(null);
    outbox.onSaved = () => (followsOutlines ? this.learn() : this.load());
  }

  async open() {
    this.shapes.addTo(this.stage.map);
    await this.load();
  }

  leave() {
    this.hold(null);
    this.shapes.remove();
  }

  async load() {
    const { stage } = this;
    if (stage.isClosed) return;
    const asked = [get("teaching"), get("outlines", { slide: stage.slide })];
    const [{ classes, source, patterns }, { outlines, doubts }] = await Promise.all(asked);
    if (stage.isClosed) return;
    this.colours = new Map(classes.map(({ name, colour }) => [name, colour]));
    this.saved = outlines;
    if (!byId("pens").hasChildNodes()) byId("pens").append(...classes.map((each) => this.penButton(each)));
    byId("source").textContent = source
      ? `This replaces the classes in use (from ${source}). Trained models keep their own.`
      : "Outline two classes or more, on any of the slides.";
    byId("source").hidden = followsOutlines;
    const doubtful = gallery(stage, "Least certain", doubts, (place) => this.askAbout(place));
    byId("doubts").replaceChildren(doubts.length ? doubtful : "");
    offerPatterns(patterns, classes, () => {
      followsOutlines = false;
      byId("accuracy").replaceChildren();
      return this.showMap();
    });
    this.draw();
  }

  penButton({ name, colour }) {
    const onclick = () => (this.asked ? this.answer(name) : this.hold(this.held === name ? null : name));
    return element("button", { value: name, ariaPressed: "false", onclick }, swatch(colour), name);
  }

  hold(name) {
    if (this.asked) notify("");
    Object.assign(this, { held: name, asked: null });
    this.stage.marker?.remove();
    this.pen.hold(name && this.colours.get(name));
    for (const button of byId("pens").children) button.ariaPressed = String(button.value === name);
  }

  askAbout({ box }) {
    this.hold(null);
    this.stage.jumpTo(box);
    this.asked = box;
    notify("What is in the square? Pick its class.", { button: ["Skip", () => this.hold(null)], stays: true });
  }

  answer(name) {
    const [left, top, right, bottom] = this.asked;
    this.hold(null);
    this.add({ name, polygons: [[[[left, top], [right, top], [right, bottom], [left, bottom]]]] });
  }

  add(outline, id = crypto.randomUUID()) {
    this.outbox.add(this.stage.slide, id, outline);
    if (!this.stage.isClosed) this.draw();
  }

  remove({ id, name, polygons }) {
    this.outbox.add(this.stage.slide, id);
    this.draw();
    notify(`Removed an outline of ${name}.`, { button: ["Undo", () => this.add({ name, polygons }, id)] });
  }

  /** The saved outlines, as the changes that still wait will leave them. */
  draw() {
    const outlines = new Map(this.saved.map((outline) => [outline.id, outline]));
    for (const { slide, id, outline } of this.outbox.waiting) {
      if (slide === this.stage.slide && outline) outlines.set(id, { id, ...outline });
      else outlines.delete(id);
    }
    this.shapes.clearLayers();
    byId("outlines").replaceChildren(...[...outlines.values()].map((outline) => this.entry(outline)));
  }

  entry(outline) {
    const { name, polygons, tiles } = outline;
    const corners = polygons.map((rings) => rings.map((ring) => ring.map(toLatLng)));
    const shape = outlined(L.polygon, corners, { color: this.colours.get(name), interactive: false });
    this.shapes.addLayer(shape);
    const show = () => this.stage.map.fitBounds(shape.getBounds(), { padding: [60, 60], maxZoom: 0 });
    const size = tiles === undefined ? "not saved yet" : tiles ? counted(tiles, "tile") : "covers no tile";
    const onclick = () => this.remove(outline);
    return element(
      "li",
      {},
      element("button", { className: "quiet", onclick: show }, swatch(this.colours.get(name)), name),
      element("span", { className: "soft" }, size),
      element("button", { className: "quiet", ariaLabel: `Remove this outline of ${name}`, onclick }, "✕"),
    );
  }

  async learn() {
    const button = byId("learn");
    button.disabled = true;
    try {
      await this.outbox.sending;
      byId("accuracy").replaceChildren(accuracyTable(await send("POST", "teach", { source: "outlines" })));
      const isFirst = !followsOutlines;
      followsOutlines = true;
      await this.showMap(isFirst);
    } catch (error) {
      notify(error.message);
      await this.load();
    } finally {
      button.disabled = false;
    }
  }

  async showMap(switchesOn = true) {
    await Promise.all([this.overlays.load(), this.load()]);
    if (switchesOn && !this.stage.isClosed) this.overlays.set("classes", true);
  }
}

function accuracyTable(classes) {
  const line = (tag, name, ...numbers) =>
    element("tr", {}, element(tag, {}, name), ...numbers.map((text) => element(tag, { className: "number" }, text)));
  const right = ({ accuracy }) => (accuracy === undefined ? "–" : percent(accuracy));
  const lines = classes.map((each) => line("td", each.class, String(each.tiles), String(each.slides), right(each)));
  const title = "Right: the share of tiles classed right when their patient is held out. It takes two patients.";
  return element("table", { title }, line("th", "Taught", "Tiles", "Slides", "Right"), ...lines);
}
