// Choosing what to enrol: photos of one person, or a folder of many.

import { field, h } from "../dom.js";
import { labelledPhotos } from "../folders.js";
import { takePhoto } from "../parts/camera.js";
import { acceptDrops, acceptPastes, pickButton } from "../parts/files.js";
import { icon } from "../parts/icons.js";
import { attempt } from "../parts/states.js";
import { enrolAll } from "./enrol-progress.js";

export const isEnrolling = (view) => view.querySelector(".enrol fieldset:disabled") !== null;

export function enrolPanel(api, gallery, onEnrolled) {
  const progress = h("div.stack.progress");
  const person = h("input", { required: true, placeholder: "A name or any id of yours", autocomplete: "off" });

  const run = async (jobs) => {
    if (sources.disabled) return;
    const focused = document.activeElement;
    sources.disabled = true;
    await enrolAll(api, gallery, jobs, progress, onEnrolled);
    sources.disabled = false;
    if (document.activeElement === document.body) focused.focus({ preventScroll: true });
  };
  const isNamed = () => {
    person.value = person.value.trim();
    return person.reportValidity();
  };
  const enrolPhotos = (files) => isNamed() && run(files.map((file) => ({ file, person: person.value })));
  const enrolFolders = (files) => sources.disabled || attempt(progress, () => run(labelledPhotos(files)));
  const shoot = async () => {
    const photo = isNamed() && (await takePhoto());
    if (photo) enrolPhotos([photo]);
  };

  const [pick, input] = pickButton("button", [icon("photo"), "Choose photos"], { multiple: true }, enrolPhotos);
  input.addEventListener("click", (event) => isNamed() || event.preventDefault());
  person.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && pick.click());
  const sources = h(
    "fieldset.split",
    null,
    h(
      "div.one",
      null,
      field("Enrol one person", person),
      h("div.row", null, pick, input, h("button", { onclick: shoot }, icon("camera"), "Camera")),
    ),
    h(
      "div.many",
      null,
      h("div", null, h("h2", null, "Enrol a whole folder"), h("small", null, "One folder inside for each person, named for them.")),
      pickButton("button", [icon("folder"), "Choose a folder"], { webkitdirectory: true }, enrolFolders),
    ),
  );
  const panel = h("section.card.pad.enrol", { "aria-label": "Enrol" }, sources, progress);
  acceptPastes(panel, enrolPhotos);
  return acceptDrops(panel, (files) => (files.some((file) => file.path?.includes("/")) ? enrolFolders : enrolPhotos)(files));
}
