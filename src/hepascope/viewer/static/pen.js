// Drawing an outline by dragging around a region.

import { outlined } from "./stage.js";

const SMOOTHING_PX = 1;
const LEAST_SIDE_PX = 6; // anything smaller was a click

export class Pen {
  /** `onOutline` is given the corners, as x and y in microns. */
  constructor(map, onOutline) {
    Object.assign(this, { map, onOutline, container: map.getContainer() });
    this.container.addEventListener("pointerdown", (event) => this.start(event));
    this.container.addEventListener("pointermove", (event) => this.extend(event));
    this.container.addEventListener("pointerup", () => this.finish());
    this.container.addEventListener("pointercancel", () => this.finish());
  }

  /** Without a colour, dragging moves the slide again. */
  hold(colour) {
    this.drop();
    this.colour = colour;
    this.map.dragging[colour ? "disable" : "enable"]();
    this.container.classList.toggle("drawing", Boolean(colour));
  }

  start(event) {
    if (!this.colour || event.button !== 0 || !event.isPrimary || event.target.closest(".leaflet-control")) return;
    this.container.setPointerCapture(event.pointerId);
    this.corners = [this.map.mouseEventToLatLng(event)];
    this.line = outlined(L.polyline, [], { color: this.colour, interactive: false }).addTo(this.map);
  }

  extend(event) {
    if (!this.line || !event.isPrimary) return;
    this.corners.push(this.map.mouseEventToLatLng(event));
    this.line.invoke("setLatLngs", this.corners);
  }

  finish() {
    if (!this.line) return;
    this.drop();
    const points = L.LineUtil.simplify(this.corners.map((corner) => this.map.project(corner)), SMOOTHING_PX);
    const size = L.bounds(points).getSize();
    if (points.length < 3 || Math.min(size.x, size.y) < LEAST_SIDE_PX) return;
    this.onOutline(points.map((point) => this.map.unproject(point)).map(({ lng, lat }) => [lng, lat]));
  }

  drop() {
    this.line?.remove();
    this.line = null;
  }
}
