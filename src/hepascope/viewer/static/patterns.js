// Naming the study's patterns from their contact sheets. Each name is saved as it is chosen.

import { address, send } from "./api.js";
import { byId, element, swatch } from "./dom.js";

export function offerPatterns(patterns, classes, onMapped) {
  byId("naming").hidden = !patterns.length;
  const count = () => {
    const named = patterns.filter((pattern) => pattern.class).length;
    byId("named").textContent = `${named} of ${patterns.length} named`;
    byId("open-patterns").textContent = `Open the sheets (${named} of ${patterns.length} named)`;
    byId("use-names").disabled = named < patterns.length;
  };
  const sheet = (pattern) => {
    const options = [new Option("unnamed", ""), ...classes.map(({ name }) => new Option(name))];
    const menu = element("select", { ariaLabel: `The class of ${pattern.name}` }, ...options);
    menu.value = pattern.class;
    menu.onchange = async () => {
      const name = menu.value;
      if (await succeeds(send("PUT", "names", { pattern: pattern.name, name }))) pattern.class = name;
      menu.value = pattern.class;
      count();
    };
    const picture = pattern.has_sheet
      ? element("img", { loading: "lazy", src: address("sheet", { pattern: pattern.name }), alt: pattern.name })
      : element("p", { className: "soft" }, "No slide has a tile of this pattern. Call it empty.");
    const caption = element("figcaption", {}, swatch(pattern.colour), element("b", {}, pattern.name), menu);
    return element("figure", {}, caption, picture);
  };
  count();
  byId("open-patterns").onclick = () => {
    byId("sheets").replaceChildren(...patterns.map(sheet));
    byId("patterns").showModal();
  };
  byId("close-patterns").onclick = () => byId("patterns").close();
  byId("use-names").onclick = async () => {
    if (!(await succeeds(send("POST", "teach", { source: "names" })))) return;
    byId("patterns").close();
    await onMapped();
  };
}

async function succeeds(request) {
  const message = await request.then(() => "").catch((error) => error.message);
  Object.assign(byId("patterns-error"), { textContent: message, hidden: !message });
  return !message;
}
