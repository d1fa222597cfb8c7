// A person's name, expiry and metadata, as one form that sends only what was changed.

import { field, form, h, show } from "../dom.js";
import { icon } from "../parts/icons.js";
import { attempt } from "../parts/states.js";

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** What a date-and-time field shows for a moment: the operator's own clock. */
function local(time) {
  const moment = new Date(time);
  return new Date(moment - 60_000 * moment.getTimezoneOffset()).toISOString().slice(0, 16);
}

/** A number or a truth value that a program stored stays one, as long as the new text reads as one. */
function typedLike(old, text) {
  if (typeof old === "number" && String(Number(text)) === text && Number.isFinite(Number(text))) return Number(text);
  return typeof old === "boolean" && ["true", "false"].includes(text) ? text === "true" : text;
}

function detailRows(metadata, writable) {
  const rows = new Set();
  const list = h("ul.stack.tight.details");
  const add = (key = "", value = "") => {
    // Lists and objects are a program's, and a one-line field would mangle them, as it would a text of several lines.
    const fixed = !writable || typeof value === "object" || /[\r\n]/.test(value);
    const inputs = [h("input", { value: key, required: true, readonly: fixed, placeholder: "site", "aria-label": "Detail" }), h("input", { value: asText(value), readonly: fixed, placeholder: "berlin", dir: "auto", "aria-label": key ? `Value of ${key}` : "Value" })];
    const row = { value, inputs, shown: inputs[1].value };
    const onclick = () => {
      rows.delete(row);
      item.remove();
      more.focus();
    };
    const item = h("li", null, inputs, writable && h("button.quiet", { type: "button", "aria-label": `Remove ${key || "this detail"}`, onclick }, icon("cross")));
    rows.add(row);
    list.append(item);
    return inputs[0];
  };
  const more = h("button.small", { type: "button", onclick: () => add().focus() }, "Add a detail");
  for (const [key, value] of Object.entries(metadata)) add(key, value);

  /** A JSON merge patch, so that what others have changed meanwhile stays. */
  const patch = () => {
    const now = new Map();
    for (const { value, inputs, shown } of rows) {
      const key = Object.hasOwn(metadata, inputs[0].value) ? inputs[0].value : inputs[0].value.trim();
      if (now.has(key)) throw new Error(`There are two details called “${key}”. Remove one.`);
      now.set(key, inputs[1].value === shown ? value : typedLike(value, inputs[1].value.trim()));
    }
    const removed = Object.keys(metadata).filter((key) => !now.has(key)).map((key) => [key, null]);
    return Object.fromEntries([...removed, ...[...now].filter(([key, value]) => value !== metadata[key])]);
  };
  const none = !writable && !rows.size && h("small", null, "None");
  return { element: h("fieldset.stack.tight", null, h("legend", null, "Details"), list, none, writable && h("div", null, more)), patch };
}

/** `onSaved` redraws the page, and this form with it. `pathOf` gives the person's, since their id may change meanwhile. */
export function detailsForm(api, gallery, person, pathOf, onSaved) {
  const writable = api.may("write");
  const label = h("input", { value: person.name, placeholder: "No name yet", dir: "auto", maxlength: 200, readonly: !writable });
  const expiry = h("input", { type: "datetime-local", value: person.expires_at && local(person.expires_at), max: "9999-12-30T00:00", readonly: !writable });
  const details = detailRows(person.metadata, writable);
  const outcome = h("div.outcome", { role: "status" });
  const isChanged = (input) => input.value !== input.defaultValue;
  const save = async () => {
    const [path, patch] = [pathOf(), details.patch()];
    const ends = expiry.value ? new Date(expiry.value) : null;
    const json = { ...(isChanged(label) && { name: label.value.trim() || null }), ...(isChanged(expiry) && { expires_at: ends }) };
    if (Object.keys(json).length) await api.call("PATCH", path, { action: "Change a person", json });
    if (Object.keys(patch).length) await api.call("PATCH", [...path, "metadata"], { action: "Change details", json: patch });
    await onSaved();
  };
  const retention = gallery.retention_days && ` The gallery also erases people ${gallery.retention_days} days after their latest photo.`;
  const erasure = field("Erase on", expiry, ["From then on they match nobody, and are erased for good. Empty means never.", retention]);
  const buttons = writable && h("div.row", null, h("button.primary", null, "Save"), outcome);
  const element = form("form.stack", () => attempt(outcome, save), field("Name, shown in place of the id", label), details.element, erasure, buttons);
  element.addEventListener("input", () => show(outcome));
  const saySaved = () => {
    show(outcome, h("small", null, "Saved."));
    element.querySelector("button.primary").focus();
  };
  return { element, saySaved };
}
