// The sortable, searchable list of slides, and the facts about the one that is open.

import { address } from "./api.js";
import { byId, counted, element, percent, swatch } from "./dom.js";

const signed = (risk) => `${risk < 0 ? "−" : "+"}${Math.abs(risk).toFixed(2)}`;
const months = (row) => row.time_months.toFixed(row.time_months < 10 ? 1 : 0);
const collator = new Intl.Collator("en", { numeric: true });

export class Cohort {
  constructor(study, onChoice) {
    this.study = study;
    this.columns = columnsOf(study).filter((column) => study.rows.some((row) => column.value(row) !== undefined));
    this.lines = new Map(study.rows.map((row) => [row, this.line(row, onChoice)]));
    this.headings = this.columns.map((column) => this.heading(column));
    byId("columns").replaceChildren(...this.headings);
    byId("search").oninput = () => this.draw();
    const error = this.columns.find((column) => column.title === "Error");
    Object.assign(byId("mistakes"), {
      hidden: !error,
      onclick: () => {
        this.sortBy(error, -1);
        this.shown[0]?.click();
      },
    });
    this.sortBy(this.columns[0], 1);
  }

  heading(column) {
    const firstDirection = column.isNumber ? -1 : 1;
    const onclick = () => this.sortBy(column, column === this.sorted ? -this.direction : firstDirection);
    const button = element("button", { className: "quiet", onclick }, column.title);
    return element("th", { className: column.isNumber ? "number" : "", title: column.help ?? "" }, button);
  }

  line(row, onChoice) {
    const cells = this.columns.map((column) => {
      const content = column.value(row) === undefined ? [] : column.show(row);
      const cell = element("td", { className: column.isNumber ? "number" : "" }, ...content);
      return Object.assign(cell, { title: cell.textContent });
    });
    const line = element("tr", { tabIndex: -1, onclick: () => onChoice(row) }, ...cells);
    line.classList.toggle("unused", row.status !== "ok");
    line.onkeydown = (event) => {
      const next = { ArrowDown: line.nextSibling, ArrowUp: line.previousSibling }[event.key];
      if (!next) return;
      event.preventDefault();
      next.focus();
      next.click();
    };
    return line;
  }

  sortBy(column, direction) {
    Object.assign(this, { sorted: column, direction });
    this.headings.forEach((heading, index) => {
      heading.ariaSort = this.columns[index] !== column ? null : direction > 0 ? "ascending" : "descending";
    });
    this.draw();
  }

  draw() {
    const { rows, model, held_out } = this.study;
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const text = (row) => [row.slide, row.patient, row.label, row.predicted, row.site, row.reason].join(" ");
    const matching = rows.filter((row) => words.every((word) => text(row).toLowerCase().includes(word)));
    const value = this.sorted.value;
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
    const known = matching.filter((row) => value(row) !== undefined);
    known.sort((a, b) => this.direction * compare(value(a), value(b)));
    this.shown = [...known, ...matching.filter((row) => value(row) === undefined)].map((row) => this.lines.get(row));
    byId("slides").replaceChildren(...this.shown);
    byId("slides").closest(".rows").scrollTop = 0;
    const share = matching.length < rows.length ? `${matching.length} of ` : "";
    const scores = model ? ` · ${held_out ? "held-out scores" : "scores"} of ${model}` : "";
    byId("count").textContent = share + counted(rows.length, "slide") + scores;
  }

  select(chosen) {
    for (const [row, line] of this.lines) {
      Object.assign(line, { ariaCurrent: String(row === chosen), tabIndex: row === chosen ? 0 : -1 });
    }
    this.lines.get(chosen).scrollIntoView({ block: "nearest" });
    byId("facts").replaceChildren(...factsOf(chosen, this.study));
  }
}

function columnsOf(study) {
  const dot = (name) => {
    const known = study.classes.find((each) => each.name === name);
    return known && swatch(known.colour);
  };
  return [
    { title: "Slide", value: (row) => row.slide, show: (row) => [row.slide] },
    { title: "Truth", value: (row) => row.label, show: (row) => [dot(row.label), row.label] },
    {
      title: "Months",
      help: "Time to the event. A + marks a patient who was last seen without it.",
      isNumber: true,
      value: (row) => row.time_months,
      show: (row) => [months(row) + (row.event ? "\u2007" : "+")],
    },
    {
      title: "Call",
      value: (row) => row.predicted && `${row.predicted} ${Math.round(1e6 * row[`p_${row.predicted}`])}`,
      show: (row) => [dot(row.predicted), `${row.predicted} ${percent(row[`p_${row.predicted}`])}`],
    },
    {
      title: "Risk",
      help: "Standard deviations from the median of the training patients.",
      isNumber: true,
      value: (row) => row.risk,
      show: (row) => [swatch(study.risk_colours[Number(row.risk > 0)]), signed(row.risk)],
    },
    {
      title: "Error",
      help: study.classes.length
        ? "The probability given to other classes than the true one."
        : "The share of other patients with whom this one's risk is in the wrong order.",
      isNumber: true,
      value: (row) => row.error,
      show: (row) => [percent(row.error)],
    },
    {
      title: "Lost",
      help: "Quality: the share of the tissue left out as inked, blurred, folded or unreadable.",
      isNumber: true,
      value: (row) => row.lost,
      show: (row) => [percent(row.lost)],
    },
  ];
}

function factsOf(row, study) {
  const has = (key) => row[key] !== undefined;
  const lost = ["ink", "blurred", "folded", "unreadable"].filter((kind) => row[`${kind}_share`] > 0);
  const facts = {
    Patient: row.patient !== row.slide && row.patient,
    Site: row.site,
    Outcome: has("time_months") && `${row.event ? "Event at" : "No event in"} ${months(row)} months`,
    Truth: row.label,
    Risk: has("risk") && `${signed(row.risk)} (${row.risk > 0 ? "high" : "low"})`,
    Call: has("predicted") && `${row.predicted}, ${percent(row[`p_${row.predicted}`])}`,
    Tissue: has("tissue_mm2") && `${Number(row.tissue_mm2.toPrecision(3))} mm²`,
    "Left out": lost.map((kind) => `${percent(row[`${kind}_share`])} ${kind}`).join(", "),
  };
  const warnings = [
    row.reason && `Not used: ${row.reason}`,
    row.in_training && "This patient trained the model, so the score flatters.",
    row.far_from_training && "Unlike the training slides. Check the stain, scanner and organ.",
  ];
  const stated = Object.entries(facts).filter(([, text]) => text);
  const href = address("patient", { patient: row.patient });
  return [
    element("h2", {}, row.slide),
    element("dl", {}, ...stated.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)])),
    row.has_page ? element("a", { href, target: "_blank" }, "Patient page") : "",
    ...warnings.filter(Boolean).map((text) => element("p", { className: "warning" }, text)),
  ];
}
