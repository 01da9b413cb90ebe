// A slide's overlays: their switches, their opacity and the legend.

import { get } from "./api.js";
import { byId, element, swatch } from "./dom.js";
import { gallery } from "./stage.js";
import { recall, remember } from "./state.js";

const OPACITY = 0.6;
let version = 0;

export class Overlays {
  constructor(stage) {
    this.stage = stage;
    this.layers = [];
    this.chosen = new Set(recall("overlays")?.split(",").filter(Boolean));
    this.legend = stage.card("bottomright", "legend");
    stage.map.on("zoomend", () => this.drawLegend());
    for (const id of ["overlays", "tops"]) byId(id).replaceChildren();
    Object.assign(byId("opacity"), {
      value: recall("opacity") ?? OPACITY,
      oninput: () => this.fade(),
      onchange: () => remember("opacity", byId("opacity").value),
    });
  }

  async load() {
    const { stage } = this;
    await stage.firstView; // which has the server to itself
    const { layers, tops } = await get("overlays", { slide: stage.slide });
    if (stage.isClosed) return;
    version += 1;
    for (const layer of this.layers) layer.tiles.remove();
    this.layers = layers.map((layer, index) => {
      const options = { zIndex: 2 + index, className: layer.fills ? `${layer.name} crisp` : layer.name };
      if (layer.coarsest_mpp) options.minZoom = stage.zoomFor(layer.coarsest_mpp);
      const onchange = (event) => this.set(layer.name, event.target.checked);
      const box = element("input", { type: "checkbox", onchange });
      return { ...layer, box, tiles: stage.tiles(layer.name, options, version) };
    });
    const switches = this.layers.flatMap(({ box, title, note }) => [
      element("label", {}, box, title),
      element("p", { className: "soft" }, note),
    ]);
    byId("overlays").replaceChildren(...switches);
    byId("tops").replaceChildren(...tops.map(({ title, places }) => gallery(stage, title, places)));
    this.draw();
  }

  set(name, isOn) {
    if (isOn && this.layers.some((layer) => layer.name === name && layer.fills)) {
      for (const layer of this.layers) if (layer.fills) this.chosen.delete(layer.name);
    }
    this.chosen[isOn ? "add" : "delete"](name);
    remember("overlays", [...this.chosen].join(",") || null);
    this.draw();
  }

  get showing() {
    return this.layers.filter((layer) => this.chosen.has(layer.name));
  }

  draw() {
    for (const { name, box, tiles } of this.layers) {
      box.checked = this.chosen.has(name);
      if (box.checked) tiles.addTo(this.stage.map);
      else tiles.remove();
    }
    this.fade();
    this.drawLegend();
  }

  /** Eosin would pass for heat, so the stain greys as a fill grows opaque. Lines need more opacity than fills. */
  fade() {
    const opacity = Number(byId("opacity").value);
    const strength = Math.min(1, opacity / OPACITY);
    for (const { tiles, fills } of this.layers) tiles.setOpacity(fills ? opacity : strength);
    const isFilled = this.showing.some((layer) => layer.fills);
    this.stage.stain.getContainer().style.filter = isFilled ? `grayscale(${strength ** 2})` : "";
  }

  drawLegend() {
    const parts = this.showing.map(({ title, keys, ramp, tiles }) => {
      const isTooFar = this.stage.map.getZoom() < tiles.options.minZoom;
      const hint = isTooFar && element("span", { className: "soft" }, " · zoom in to see");
      return element("div", {}, element("b", {}, title), hint, ...keys.map(keyLine), ...rampLines(ramp));
    });
    this.legend.replaceChildren(...parts);
  }
}

function keyLine([name, colour, amount]) {
  return element("div", { className: "key" }, swatch(colour), name, element("span", {}, amount));
}

function rampLines({ colours, words, numbers }) {
  if (!colours) return [];
  const ends = (texts) => element("div", { className: "ends" }, ...texts.map((text) => element("span", {}, text)));
  const bar = element("div", { className: "ramp" });
  bar.style.background = `linear-gradient(to right, ${colours})`;
  return [bar, ends(words), ends(numbers)];
}
