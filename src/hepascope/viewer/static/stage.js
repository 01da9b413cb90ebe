// One slide at any zoom. Positions are microns from the level-0 origin, and zoom 0 shows level-0 pixels.

import { address } from "./api.js";
import { byId, element, notify } from "./dom.js";
import { recall, remember } from "./state.js";

const TILE_PX = 256;
const MAX_ZOOM = 2;
const SCALE_BAR_PX = 140;
const FINER = devicePixelRatio > 1.5 ? 1 : 0; // a dense screen takes the tiles of the next zoom

export const toLatLng = ([x, y]) => L.latLng(y, x);
export const toBounds = ([left, top, right, bottom]) => L.latLngBounds([top, left], [bottom, right]);

export class Stage {
  constructor(slide, { mpp, box }) {
    Object.assign(this, { slide, mpp, bounds: toBounds(box) });
    const container = element("div");
    byId("stage").replaceChildren(container);
    const longestPx = Math.max(box[2] - box[0], box[3] - box[1]) / mpp;
    this.map = L.map(container, {
      crs: L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1 / mpp, 0, 1 / mpp, 0) }),
      minZoom: Math.min(-1, Math.floor(Math.log2(TILE_PX / longestPx))),
      maxZoom: MAX_ZOOM,
      zoomSnap: 0.25,
      wheelPxPerZoomLevel: 90,
      fadeAnimation: false,
      attributionControl: false,
    });
    const place = recall("at")?.split(",").map(Number);
    if (place?.length === 3 && place.every(Number.isFinite)) this.map.setView(toLatLng(place), place[2]);
    else this.map.fitBounds(this.bounds, { padding: [8, 8] });

    this.stain = this.tiles("stain", { maxNativeZoom: -FINER }).addTo(this.map);
    this.firstView = new Promise((done) => (this.stain.isLoading() ? this.stain.once("load remove", done) : done()));
    this.stain.on("tileerror", () => notify("Part of this slide could not be read, or the viewer has stopped."));
    this.scaleBar = this.card("bottomleft", "scale-bar");
    this.map.on("moveend", () => this.moved());
    this.moved();
    this.resizing = new ResizeObserver(() => this.map.invalidateSize());
    this.resizing.observe(container);
  }

  /** `version` tells the browser that an overlay has changed. */
  tiles(layer, options, version = 0) {
    return L.tileLayer(address(`tiles/${layer}/{z}/{x}/{y}`, { slide: this.slide, version }), {
      tileSize: TILE_PX >> FINER,
      zoomOffset: FINER,
      bounds: this.bounds,
      minZoom: this.map.getMinZoom() - 1,
      maxZoom: MAX_ZOOM + 1,
      updateWhenZooming: false,
      ...options,
    });
  }

  card(position, name) {
    const card = element("div", { className: `card ${name}` });
    L.DomEvent.disableScrollPropagation(card);
    Object.assign(L.control({ position }), { onAdd: () => card }).addTo(this.map);
    return card;
  }

  /** The lowest zoom whose tiles have pixels of at most this size. */
  zoomFor(mpp) {
    return Math.ceil(Math.log2(this.mpp / mpp)) - 0.5;
  }

  jumpTo(box) {
    const bounds = toBounds(box);
    this.marker?.remove();
    this.marker = outlined(L.rectangle, bounds, { color: "#fff", fill: false, interactive: false }).addTo(this.map);
    this.map.fitBounds(bounds, { padding: [50, 50], maxZoom: Math.log2(this.mpp / 0.4), animate: false });
  }

  moved() {
    const { lng, lat } = this.map.getCenter();
    remember("at", `${lng.toFixed(1)},${lat.toFixed(1)},${this.map.getZoom()}`);
    // Between whole zooms tiles meet inside a pixel, and a seam shows unless they overlap.
    const overlap = Number.isInteger(this.map.getZoom()) && Number.isInteger(devicePixelRatio) ? 0 : 0.8;
    this.map.getContainer().style.setProperty("--tile", `${(TILE_PX >> FINER) + overlap}px`);
    const mpp = this.mpp / 2 ** this.map.getZoom();
    const decade = 10 ** Math.floor(Math.log10(SCALE_BAR_PX * mpp));
    const barUm = decade * [5, 2, 1].find((step) => step * decade <= SCALE_BAR_PX * mpp);
    const bar = element("div");
    bar.style.width = `${barUm / mpp}px`;
    this.scaleBar.replaceChildren(barUm >= 1000 ? `${barUm / 1000} mm` : `${barUm} µm`, bar);
  }

  close() {
    this.isClosed = true;
    this.resizing.disconnect();
    this.map.off("moveend").remove();
    byId("stage").replaceChildren();
  }
}

/** A shape with a dark rim, which shows on any stain and under any overlay. */
export function outlined(shape, corners, style) {
  const rim = shape(corners, { color: "#1d2430", weight: 5, opacity: 0.8, fill: false, interactive: false });
  return L.featureGroup([rim, shape(corners, { weight: 2.5, fillOpacity: 0.12, ...style })]);
}

/** A titled row of small pictures, each of which jumps to its place. */
export function gallery(stage, title, places, onJump) {
  const buttons = places.map((place) => {
    const [left, top, right] = place.box;
    const src = address("place", { slide: stage.slide, x_um: left, y_um: top, side_um: right - left });
    const onclick = () => {
      stage.jumpTo(place.box);
      onJump?.(place);
    };
    return element("button", { onclick }, element("img", { src, alt: "" }), place.caption);
  });
  return element("section", {}, element("h3", {}, title), element("div", { className: "places" }, ...buttons));
}
