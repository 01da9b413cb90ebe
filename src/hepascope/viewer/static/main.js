// Puts the page together, and opens one slide at a time.

import { get, send } from "./api.js";
import { Cohort } from "./cohort.js";
import { byId, counted, notify } from "./dom.js";
import { Outbox } from "./outbox.js";
import { Overlays } from "./overlays.js";
import { Stage } from "./stage.js";
import { recall, remember } from "./state.js";
import { Teaching } from "./teaching.js";

addEventListener("unhandledrejection", (event) => notify(event.reason.message, { stays: true }));

const study = await get("cohort");
const cohort = new Cohort(study, open);
const outbox = new Outbox(study.key);
let stage, teaching, chosen;

async function open(row) {
  chosen = row;
  cohort.select(row);
  const facts = await get("slide", { slide: row.slide });
  if (chosen !== row) return;
  if (stage && !stage.isClosed) stage.close();
  if (recall("slide") !== row.slide) remember("at", null);
  remember("slide", row.slide);
  byId("problem").hidden = !facts.problem;
  byId("problem-text").textContent = facts.problem;
  byId("relocate").hidden = !facts.has_moved;
  for (const id of ["tabs", "look", "teach"]) byId(id).hidden = true;
  if (facts.problem) return;

  stage = new Stage(row.slide, facts);
  const overlays = new Overlays(stage);
  teaching = facts.teachable ? new Teaching(stage, overlays, outbox) : null;
  byId("tabs").hidden = !teaching;
  await Promise.all([overlays.load(), showTab(teaching && recall("tab") === "teach" ? "teach" : "look")]);
}

async function showTab(name) {
  for (const tab of ["look", "teach"]) {
    byId(tab).hidden = tab !== name;
    byId(`${tab}-tab`).ariaSelected = String(tab === name);
  }
  if (!teaching) return;
  remember("tab", name);
  await (name === "teach" ? teaching.open() : teaching.leave());
}

document.title = `${study.name} · Hepascope`;
byId("study").textContent = study.name;
byId("simulated").hidden = !study.simulated && !study.simulated_model;
byId("simulated").textContent = study.simulated ? "Simulated data" : "Model trained on simulated slides";
byId("report").hidden = !study.has_report;
byId("look-tab").onclick = () => showTab("look");
byId("teach-tab").onclick = () => showTab("teach");
byId("fold").onclick = () => {
  byId("cohort").hidden = !byId("cohort").hidden;
  byId("fold").ariaExpanded = String(!byId("cohort").hidden);
};
byId("relocate").onsubmit = async (event) => {
  event.preventDefault();
  try {
    const { found } = await send("POST", "relocate", { folder: byId("folder").value.trim() });
    notify(`Found ${counted(found, "slide")}.`);
  } catch (error) {
    notify(error.message);
  }
  await open(chosen);
};

await outbox.flush();
const first = study.rows.find((row) => row.slide === recall("slide")) ?? study.rows.find((row) => row.status === "ok");
await open(first ?? study.rows[0]);
