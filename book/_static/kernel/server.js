// Talking to the server of `tokenbook book --serve`.

// Unlike a cookie, this storage belongs to one port.
const TOKEN = "tokenbook:token";

export function keepToken(token) {
  localStorage.setItem(TOKEN, token);
}

function keptToken() {
  try {
    return localStorage.getItem(TOKEN);
  } catch {
    return null; // the browser refuses all storage
  }
}

export const STOPPED =
  "The server has stopped. Start it again with “tokenbook book --serve”, then run the cell again.";
export const LOCKED =
  "This browser does not have the server's token. Open the link that “tokenbook book --serve” printed.";

/**
 * What the host offers. A static one has the file as it is: {served: false}. Our server says
 * {served: true}, and to the right token it adds `jupyter`, its path, and `workspace`.
 */
export async function offer(token = keptToken()) {
  const headers = token ? { Authorization: `token ${token}` } : {};
  const address = new URL("offer.json", import.meta.url);
  return (await reach(address, { headers, cache: "no-store" })).json();
}

/** POST to an address below Jupyter's path. Resolves to the reply, and that path as `jupyter`. */
export async function ask(address, body = {}) {
  const { jupyter } = await offer(); // a server that was started again has another path
  if (!jupyter) throw new Error(LOCKED);
  const headers = { Authorization: `token ${keptToken()}` };
  const response = await reach(jupyter + address, {
    method: "POST",
    headers,
    body: JSON.stringify(body),
  });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.message || `The server refused (${response.status}).`);
  return { ...reply, jupyter };
}

function reach(address, options) {
  return fetch(address, options).catch(() => Promise.reject(new Error(STOPPED)));
}
