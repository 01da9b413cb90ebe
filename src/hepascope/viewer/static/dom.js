// Elements are only ever built here, from text nodes, so a slide's name or a label cannot become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`);

let noticeTimer;

/** A line over the slide. `button` is a label and what a click does. */
export function notify(text, { button, stays = false } = {}) {
  const notice = byId("notice");
  const onclick = () => {
    notice.hidden = true;
    button[1]();
  };
  notice.replaceChildren(text, button ? element("button", { onclick }, button[0]) : "");
  notice.hidden = !text;
  clearTimeout(noticeTimer);
  if (!stays) noticeTimer = setTimeout(() => (notice.hidden = true), 9000);
}
