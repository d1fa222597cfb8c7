// Two people who are one: shown side by side, with the choice of who stays.

import { field, h, name, show } from "../dom.js";
import { portrait } from "../parts/crops.js";
import { askAndDo } from "../parts/dialogs.js";
import { count, day, labelOf } from "../words.js";

const SHOWN = 6;

/** `ids` are the two people's. Resolves to the one person that is left, or to undefined. */
export async function askToMerge(api, gallery, ids) {
  const path = (id) => ["galleries", gallery, "people", id];
  const pair = await Promise.all(ids.map((id) => api.call("GET", path(id))));
  if (document.querySelector("dialog .side")) return undefined;
  const radios = pair.map((_, n) => h("input", { type: "radio", name: "stays", checked: n === 0 }));
  const side = (person, n) => {
    const keep = field(["Keep ", name(labelOf(person))], radios[n], [name(person.person), ` · ${count(person.faces.length, "photo")} · since ${day(person.created_at)}`]);
    const photos = person.faces.slice(0, SHOWN).map((face) => portrait(api, gallery, { ...person, faces: [face] }));
    return h("div.stack.tight.side", null, keep, person.expires_at && h("small", null, `Is erased on ${day(person.expires_at)}`), h("div.row", null, photos));
  };
  const text = "The one you keep gets all the photos, and their own name and details win. The earlier expiry applies. The other id stops working. This cannot be undone.";
  const objection = h("div.stack.tight");
  const force = h("input", { type: "checkbox", required: true });
  const merge = async () => {
    const [stays, goes] = radios[0].checked ? ids : ids.toReversed();
    // If they have gone meanwhile, the merge would be a renaming.
    await api.call("GET", path(stays));
    return api.call("POST", [...path(goes), "merge"], { action: "Merge two people", json: { into: stays }, query: { force: force.checked || null } }).catch((error) => {
      if (error.code === "different_person") show(objection, field("They are one person all the same", force));
      throw error;
    });
  };
  return askAndDo("Merge these two?", [h("div.split", null, pair.map(side)), h("p", null, text), objection], h("button.primary", null, "Merge"), merge, { wide: true });
}
