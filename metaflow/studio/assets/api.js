// Talking to the studio. The token comes in the address once, and is then kept for this origin alone.

import { h, released } from "./dom.js";

/** Storage may be switched off, and the studio then works for as long as the tab is open. */
export function remembered(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(name, value);
    return localStorage.getItem(name);
  } catch {
    return value;
  }
}

const token = remembered("token", new URLSearchParams(location.search).get("token") ?? undefined);
history.replaceState(null, "", location.pathname + location.hash);

/** A whole number too long for a double keeps its digits: a person may be approving it. */
export function parse(text) {
  if (!JSON.rawJSON || !/(^|[:,[\s])-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) => (/^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value));
}

async function call(path, options) {
  let response;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers: { authorization: `Bearer ${token}` } });
  } catch (error) {
    if (error.name === "AbortError") throw error;
  }
  const status = response?.status ?? 0;
  dispatchEvent(new CustomEvent("reached", { detail: status }));
  if (response?.ok) return response;
  const message = response ? (await response.json()).error : "The studio does not answer. Is it still running?";
  throw Object.assign(new Error(message), { status });
}

export const get = async (path, signal) => parse(await (await call(path, { signal })).text());

export async function post(path, body = {}) {
  const answer = await (await call(path, { method: "POST", body: JSON.stringify(body) })).json();
  dispatchEvent(new Event("changed"));
  return answer;
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls `work` until `signal` ends. It gives the pause in ms, or null to stop; a change made here cuts a pause short. */
export async function poll(signal, work) {
  while (!signal.aborted) {
    const round = new AbortController();
    const changed = new Promise((resolve) => {
      addEventListener("changed", resolve, { signal: round.signal });
      document.addEventListener("visibilitychange", resolve, { signal: round.signal });
    });
    try {
      const pause = await work().catch((error) => {
        if (error.status === 0 || error.status === 401 || error.status === 503) return 2000;
        if (error.name !== "AbortError") throw error;
        return null;
      });
      if (pause === null) return;
      await Promise.race([changed, new Promise((resolve) => setTimeout(resolve, document.hidden ? 5000 : pause))]);
      await released();
    } finally {
      round.abort();
    }
  }
}
