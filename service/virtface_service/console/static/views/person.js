// One person: their name, their faces, and the deletion of either.

import { field, form, h, name, show } from "../dom.js";
import { storedCrop } from "../parts/crops.js";
import { confirmDeletion, openDialog } from "../parts/dialogs.js";
import { attempt } from "../parts/states.js";
import { count } from "../words.js";

const day = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });

/** Resolves, once the dialog is closed, to whether anything was changed. */
export async function openPerson(api, gallery, person) {
  const path = ["galleries", gallery, "people", person.person];
  const label = h("input", { value: person.name, placeholder: "No name yet", dir: "auto" });
  const outcome = h("div", { role: "status" });
  const writable = api.may("write");
  let changed = false;

  const change = async (method, where, options) => {
    await api.call(method, where, options);
    changed = true;
  };
  const rename = async () => {
    await change("PATCH", path, { action: "Rename a person", json: { name: label.value.trim() || null } });
    show(outcome, h("small", null, "Saved."));
  };
  const faceTile = (face) => {
    const onclick = async () => {
      const remove = () => change("DELETE", [...path, "faces", face.id], { action: "Delete a face" });
      if (await confirmDeletion("Delete this face?", "The person and their other faces stay.", remove)) tile.remove();
    };
    const picture = storedCrop(api, gallery, person.person, face.has_crop && face.id);
    const tile = h("li", null, picture, h("small", null, day(face.created_at)), writable && h("button.quiet", { onclick }, "Delete face"));
    return tile;
  };
  const faces = h("ul.stored", null, person.faces.map(faceTile));

  const build = (close) => {
    const onclick = async () => {
      const text = ["This deletes ", name(person.person), ` and ${count(faces.children.length, "face")}.`];
      const remove = () => change("DELETE", path, { action: "Delete a person" });
      if (await confirmDeletion("Delete this person?", text, remove)) close();
    };
    return h(
      "div.stack",
      null,
      writable && form("form.inline", () => attempt(outcome, rename), field("Name, shown in place of the id", label), h("button", null, "Save")),
      outcome,
      faces,
      Object.keys(person.metadata).length > 0 && h("pre.commands", null, JSON.stringify(person.metadata, null, 2)),
      writable && h("div.row.end", null, h("button.risky", { onclick }, "Delete person")),
    );
  };
  await openDialog(person.person, build, { wide: true });
  return changed;
}
