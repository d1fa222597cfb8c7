// Numbers, names and codes in plain words.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en");

export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

export const score = (value, digits = 3) => value.toFixed(digits).replace("-", "−");

/** Never rounds a small share to a flat 0%, nor a large one to 100%. */
export function percent(share) {
  if (share == null) return "an unknown share";
  if (share < 0.0005) return "under 0.1%";
  return share >= 0.9995 ? "over 99.9%" : `${(100 * share).toFixed(1)}%`;
}

export const oneIn = (rate) => `1 in ${number(Number((1 / rate).toPrecision(2)))}`;

export const labelOf = (person) => person.name || person.person;

export const sizeOf = (gallery) => `${count(gallery.people, "person", "people")} · ${count(gallery.faces, "photo")}`;

export const day = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });

/** Two spellings of one name fold alike, whatever their case, accents and separators. */
export const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_]+/g, " ").trim().toLowerCase();

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The server's messages put commands and flags between backticks. */
export const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", null, part) : part));
