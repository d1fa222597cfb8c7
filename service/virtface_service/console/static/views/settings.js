// Every setting of a gallery, and its deletion.

import { field, form, h, name, show } from "../dom.js";
import { askAndDo, confirmDeletion } from "../parts/dialogs.js";
import { attempt, section } from "../parts/states.js";
import { count, oneIn, percent, score } from "../words.js";

const SAFEGUARDS = ["unique", "require_liveness", "protected"];

function controls(api, gallery) {
  const locked = !api.may("write");
  const rate = (setting, usual) => {
    const rates = [...new Set([...usual, gallery[setting]])].sort((a, b) => b - a);
    const input = h("select", { disabled: locked }, rates.map((value) => h("option", { value, selected: value === gallery[setting] }, oneIn(value))));
    return { input, read: () => Number(input.value) };
  };
  const toggle = (setting) => {
    const held = SAFEGUARDS.includes(setting) && gallery[setting] && !api.may("admin");
    const input = h("input", { type: "checkbox", checked: gallery[setting], disabled: locked || held });
    return { input, read: () => input.checked };
  };
  const days = h("input", { type: "number", min: 1, max: 36500, value: gallery.retention_days, placeholder: "Never", disabled: !api.may("admin") });
  return {
    fpir: rate("fpir", [1e-1, 1e-2, 1e-3, 1e-4, 1e-5]),
    fmr: rate("fmr", [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]),
    ...Object.fromEntries(["store_crops", ...SAFEGUARDS].map((setting) => [setting, toggle(setting)])),
    retention_days: { input: days, read: () => (days.value ? days.valueAsNumber : null) },
  };
}

function cost({ threshold, expected_miss_rate, extrapolated }) {
  if (threshold == null) return "This gallery's model has no measured error rates, so these two have no effect.";
  const estimate = extrapolated ? " That is an estimate, beyond what was measured." : "";
  return `As saved, Identify's threshold is ${score(threshold)}, which turns away ${percent(expected_miss_rate)} of same-person pairs.${estimate}`;
}

/** The server says when a change would erase anything, and of how many. Resolves to the gallery, or to undefined. */
function put(api, gallery, json) {
  const send = (confirm) => api.call("PUT", ["galleries", gallery], { action: "Change a gallery", json, query: { confirm } });
  return send().catch((error) => {
    if (error.code !== "confirmation_needed") throw error;
    return askAndDo("Save and erase?", h("p", null, error.message.split(". ")[0], ". This cannot be undone."), h("button.danger", null, "Save and erase"), () => send(gallery));
  });
}

function deletion(api, gallery) {
  const path = ["galleries", gallery.name];
  const problem = h("div");
  const remove = async () => {
    const now = await api.call("GET", path);
    const text = `Its ${count(now.people, "person", "people")} and ${count(now.faces, "photo")} are deleted with it.`;
    const request = () => api.call("DELETE", path, { action: "Delete a gallery", query: { confirm: gallery.name } });
    if (await confirmDeletion(`Delete the gallery ${gallery.name}?`, text, request)) location.replace("#galleries");
  };
  const text = gallery.protected ? "The gallery is protected. Turn that off and save, before you can delete it." : ["Erases ", name(gallery.name), " and everyone in it."];
  const button = h("button.risky", { disabled: gallery.protected, onclick: () => attempt(problem, remove) }, "Delete gallery");
  return h("section.card.pad.stack", { "aria-label": "Deletion" }, h("div.row.apart", null, h("p.muted", null, text), button), problem);
}

export function settingsTab(api, first, { recount }) {
  const tab = h("div.stack");
  const draw = (gallery, saved) => {
    const path = ["galleries", gallery.name];
    const all = controls(api, gallery);
    const outcome = h("div.outcome", { role: "status" }, saved && h("small", null, "Saved."));
    const save = async () => {
      const json = Object.fromEntries(Object.entries(all).map(([setting, { read }]) => [setting, read()]).filter(([setting, value]) => value !== gallery[setting]));
      // The same request would bring back a gallery that has been deleted meanwhile.
      await api.call("GET", path);
      const now = await put(api, gallery.name, json);
      if (now) draw(now, true);
      recount();
    };
    const setting = (key, label, hint) => field(label, all[key].input, hint);
    const button = h("button.primary", null, "Save");
    const strictness = [
      setting("fpir", "Strangers whom Identify names by mistake", "A stricter setting also turns away more enrolled people."),
      setting("fmr", "Strangers who pass as one given person", "For a program that checks a photo against one person."),
      h("p.cost", null, cost(gallery)),
    ];
    const safeguards = [
      setting("unique", "One person for each face", "Refuses to enrol a face that matches someone else."),
      setting("require_liveness", "Live faces only", "A print or a screen matches nobody. It is meant for a camera's frames."),
      setting("protected", "Protect from deletion", "People and their photos can still be deleted."),
      !api.may("admin") && h("small", null, "Only an admin key can turn a safeguard off."),
    ];
    const kept = [
      setting("store_crops", "Keep face crops", "They let you see who is enrolled, and move to a better model later. Turning this off erases them."),
      setting("retention_days", "Erase people after this many days", ["Counted from each person's latest photo.", !api.may("admin") && " It takes an admin key."]),
    ];
    const sections = [h("div.split", null, section("Strictness", strictness), section("Safeguards", safeguards)), section("What is kept", h("div.split", null, kept))];
    const settings = form("form.stack", () => attempt(outcome, save), sections, api.may("write") && h("div.row", null, button, outcome));
    settings.addEventListener("input", () => show(outcome));
    show(tab, settings, api.may("admin") && deletion(api, gallery));
    if (saved) button.focus();
  };
  draw(first);
  return tab;
}
