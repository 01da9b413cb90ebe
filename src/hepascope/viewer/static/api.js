// Requests to the viewer's server. Addresses are relative, and so carry the token.

/** The server understood, and said no. Asking again will not help. */
export class Refusal extends Error {}

export const address = (path, query) => `${path}?${new URLSearchParams(query)}`;
export const get = (path, query) => ask(address(path, query));
export const send = (method, path, body) => ask(path, { method, body: JSON.stringify(body) });

async function ask(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The viewer has stopped. Start it again, and open the address that it prints.");
  }
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({ error: "The viewer met a fault; its terminal says more." }));
  throw response.status === 400 ? new Refusal(error) : new Error(error);
}
