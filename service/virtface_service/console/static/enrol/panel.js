// Choosing what to enrol: photos of one person, or a folder of many.

import { field, h, show } from "../dom.js";
import { takePhoto } from "../parts/camera.js";
import { acceptDrops, acceptPastes, pickButton } from "../parts/files.js";
import { icon } from "../parts/icons.js";
import { PersonField } from "../parts/person-field.js";
import { attempt, busy } from "../parts/states.js";
import { count } from "../words.js";
import { isList, rootOf } from "./groups.js";
import { previewEnrolment } from "./preview.js";
import { reportsOf } from "./report.js";
import { enrolAll } from "./run.js";
import { decideWhose } from "./whose.js";

/** Says in `place` that photos are being looked at, and why that failed if it does. */
export const checking = (place, work) =>
  attempt(place, async () => {
    show(place, busy("Looking at the photos…"));
    await work();
    show(place);
  });

export function enrolPanel(api, gallery) {
  const reports = reportsOf(gallery);
  const state = h("div.checking");
  const person = new PersonField(api, gallery.name, { placeholder: "A name or any id of yours" });

  const enrolOne = async (typed, { groups: [{ files, query, sure }], leftOut }, vouched) => {
    const title = typed.text;
    const group = await decideWhose(api, gallery.name, typed, files, { query, vouched });
    if (!group) return;
    // Or the next person's photos would go to this one.
    if (person.text === title) person.clear();
    enrolAll(api, gallery, { groups: [{ ...group, sure: sure || group.sure }], leftOut }, reports.add(title));
  };
  const enrolPhotos = (files) => person.isFilled() && checking(state, () => enrolOne(person, { groups: [{ files }] }));
  const enrolMany = (files) =>
    checking(state, async () => {
      const plan = await previewEnrolment(api, await api.call("GET", ["galleries", gallery.name]), files, person);
      if (plan?.typed) await enrolOne(plan.typed, plan, true);
      else if (plan) enrolAll(api, gallery, plan, reports.add(rootOf(files) ?? count(files.length, "file")));
    });
  const take = (files) => {
    const many = files.some((file) => file.path?.includes("/") || isList(file)) || !person.text;
    return (many ? enrolMany : enrolPhotos)(files);
  };
  const shoot = async () => {
    const photo = person.isFilled() && (await takePhoto());
    if (photo) enrolPhotos([photo]);
  };

  const [pick, input] = pickButton("button", [icon("photo"), "Choose photos"], { multiple: true }, take);
  person.input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && !event.defaultPrevented && pick.click());
  const one = h("div.one", null, field("Enrol one person", person.element), h("div.row", null, pick, input, h("button", { onclick: shoot }, icon("camera"), "Camera")));
  const about = h("div", null, h("h2", null, "Enrol many people"), h("small", null, "Drop a folder here. You see who is in it first."));
  const sources = h("div.sources", null, one, h("div.many", null, about, pickButton("button", [icon("folder"), "Choose a folder"], { webkitdirectory: true }, enrolMany)));
  const panel = h("section.card.pad.enrol", { "aria-label": "Enrol", tabindex: -1 }, sources, state, reports.element);
  acceptPastes(panel, (files) => (files.length === 1 ? enrolPhotos : take)(files));
  return acceptDrops(panel, take);
}
