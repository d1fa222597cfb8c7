// Modal questions. The browser's own <dialog> keeps the focus inside, and Escape dismisses it.

import { field, form, h } from "../dom.js";
import { personLine } from "./crops.js";
import { icon } from "./icons.js";
import { attempt, failure } from "./states.js";

/** Shows what `build(close)` makes. Resolves to the value given to `close`, or to undefined when dismissed. */
export function openDialog(title, build, { wide = false } = {}) {
  return new Promise((resolve) => {
    let answer;
    const close = (value) => {
      answer = value;
      dialog.close();
    };
    const onclose = () => {
      // A request that is under way cannot be called back, so its outcome is waited for.
      if (answer === undefined && dialog.querySelector("form[aria-busy]")) return dialog.showModal();
      dialog.remove();
      resolve(answer);
    };
    const dismiss = h("button.quiet.dismiss", { "aria-label": "Close", onclick: () => close() }, icon("cross"));
    const dialog = h(wide ? "dialog.wide" : "dialog", { "aria-label": title, onclose }, h("h2", { dir: "auto" }, title), build(close), dismiss);
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Stays open until `submit` succeeds, and resolves to what it returned. */
export function askAndDo(title, content, button, submit, options) {
  const problem = h("div");
  const buttons = (close) => h("div.row.end", null, h("button", { type: "button", onclick: () => close() }, "Cancel"), button);
  const build = (close) => form("form.stack", () => attempt(problem, async () => close((await submit()) ?? true)), content, problem, buttons(close));
  return openDialog(title, build, options);
}

// The second click of a double click would land on whatever the first has brought there.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest(":is(dialog, .review, .remarks, .choices, .heading, .found, .stored) button")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

/** `subject` shows what is about to go. */
export const confirmDeletion = (title, text, remove, subject) =>
  askAndDo(title, [subject, h("p", null, text, " This cannot be undone.")], h("button.danger", null, "Delete"), remove);

/** `face` is `{person, face_id}`. Resolves to true once it is gone. */
export async function confirmFaceDeletion(api, gallery, face) {
  const path = ["galleries", gallery, "people", face.person];
  const { faces } = await api.call("GET", path);
  const rest = faces.length > 1 ? "The person and their other photos stay." : "It is their last, so they will not be recognised until they get another.";
  const request = () => api.call("DELETE", [...path, "faces", face.face_id], { action: "Delete a photo" });
  return confirmDeletion("Delete this photo?", rest, request, personLine(api, gallery, face));
}

export function askForKey(refused) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]*[!-~][ -~]*" });
  const content = [
    field("API key", input, ["Make one with ", h("code", null, "virtface keys create"), ". It is kept for this tab only."]),
    refused && failure(new Error("That key was refused. It may be mistyped or revoked.")),
  ];
  return askAndDo("This server needs a key", content, h("button.primary", null, "Unlock"), () => input.value.trim());
}
