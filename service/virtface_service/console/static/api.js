// The console's one way to the server: adds the key, asks for one when needed, and turns failures into Problems.

import { curlLine } from "./curl.js";
import { Problem } from "./problems.js";

export const KEY = "virtface-key";
const RETRIES = 3;
const SCOPES = ["match", "read", "write", "admin"];

/** A browser resolves `.` and `..` even when they are escaped, which would aim the request at the gallery. */
export const isId = (id) => !["", ".", ".."].includes(id) && !id.includes("/");

function segment(id) {
  if (!isId(id)) {
    const detail = `“${id}” cannot be an id. Choose one that holds no “/” and is not “.” or “..”.`;
    throw new Problem({ code: "invalid_request", detail });
  }
  return encodeURIComponent(id);
}

function address(path, query = {}) {
  const url = new URL(["v1", ...path].map(segment).join("/"), location.href);
  for (const [name, value] of Object.entries(query)) {
    for (const each of [value].flat()) if (each != null) url.searchParams.append(name, each);
  }
  return url;
}

function body({ files, fields = {}, json }) {
  if (!files) return json && new Blob([JSON.stringify(json)], { type: "application/json" });
  const parts = new FormData();
  for (const [field, some] of Object.entries(files)) for (const file of [some].flat()) parts.append(field, file, "photo");
  for (const [field, text] of Object.entries(fields)) parts.append(field, text);
  return parts;
}

async function problemOf(response) {
  const problem = await response.json().catch(() => null);
  if (problem?.code) return new Problem(problem);
  const detail = `The server, or a proxy before it, answered ${response.status} ${response.statusText}.`;
  return new Problem({ code: "unavailable", detail });
}

export class Api {
  /** What the key allows, as /v1/model says. The server enforces it; the console only leaves out what would fail. */
  auth = { scope: "admin", gallery: null };
  #askForKey;
  #onAction;
  #onKey;
  #asking = null;

  constructor({ askForKey, onAction, onKey }) {
    this.#onKey = onKey;
    this.#askForKey = askForKey;
    this.#onAction = onAction;
  }

  /** The key lasts as long as the tab. */
  get key() {
    return sessionStorage.getItem(KEY);
  }

  may(scope) {
    return SCOPES.indexOf(this.auth.scope) >= SCOPES.indexOf(scope);
  }

  /** `path` lists the segments after /v1. A request with an `action` is shown as curl under that title. */
  async call(method, path, options = {}) {
    const response = await this.send(method, path, options);
    return response.status === 204 ? null : response.json();
  }

  /** Every item of a paged list. */
  async all(path, { action, query } = {}) {
    const items = [];
    let cursor = null;
    do {
      const page = await this.call("GET", path, { query: { ...query, cursor }, action: !cursor && action });
      items.push(...page.items);
      cursor = page.next_cursor;
    } while (cursor);
    return items;
  }

  async send(method, path, { action, query, crops, files, fields, json, signal, retries = RETRIES } = {}) {
    const url = address(path, { ...query, crops });
    for (;;) {
      const key = this.key;
      if (action) this.#onAction(action, curlLine({ method, url: address(path, query), files, fields, json }, key));
      const response = await this.#fetch(url, { method, body: body({ files, fields, json }), signal }, key);
      if (response.ok) return response;
      const problem = await problemOf(response);
      if (problem.code === "unauthorized" && (await this.#renew(key))) continue;
      if (problem.code !== "overloaded" || retries-- === 0) throw problem;
      const seconds = Number(response.headers.get("Retry-After")) || 1;
      await new Promise((resume) => setTimeout(resume, 1000 * seconds));
    }
  }

  async #fetch(url, request, key) {
    try {
      return await fetch(url, { ...request, headers: key ? { Authorization: `Bearer ${key}` } : {} });
    } catch (error) {
      if (request.signal?.aborted) throw error;
      const unread = request.body instanceof FormData ? ", and that the file is still there" : "";
      throw new Problem({ code: "unreachable", detail: `No answer came. Check that the server runs${unread}.` });
    }
  }

  /** Requests that are refused together share one prompt. */
  async #renew(refused) {
    if (this.key && this.key !== refused) return true;
    sessionStorage.removeItem(KEY);
    this.#asking ??= this.#askForKey(Boolean(refused)).finally(() => (this.#asking = null));
    const key = await this.#asking;
    if (key) sessionStorage.setItem(KEY, key);
    this.#onKey(Boolean(key));
    return Boolean(key);
  }
}

/** Each call gives a fresh signal and aborts the last, so a slow old answer never replaces a newer one. */
export function latestOnly() {
  let last;
  return () => {
    last?.abort();
    last = new AbortController();
    return last.signal;
  };
}
