// What is on screen is kept in the address after the #, so a reload comes back to it.

const state = new URLSearchParams(location.hash.slice(1));

export const recall = (key) => state.get(key);

export function remember(key, value) {
  if (value === null) state.delete(key);
  else state.set(key, value);
  history.replaceState(null, "", `#${state}`);
}
