// One face of an identified photo: who it is, who else it resembles, and ways to enrol it or to put it right.

import { linkToPerson } from "../address.js";
import { form, h, name, show } from "../dom.js";
import { enrol } from "../enrol/run.js";
import { decideWhose } from "../enrol/whose.js";
import { crop, personLine, portrait } from "../parts/crops.js";
import { confirmFaceDeletion, openDialog } from "../parts/dialogs.js";
import { pointOf } from "../parts/face-choice.js";
import { flagList, isRaised } from "../parts/flags.js";
import { attempt } from "../parts/states.js";
import { unlessMissing } from "../problems.js";
import { count, labelOf, score } from "../words.js";

const along = (similarity) => `${100 * Math.max(similarity, 0)}%`;

export const toneOf = (face) => (face.match ? "same" : "other");

export const titleOf = (face) => (face.match ? labelOf(face.match) : face.liveness && !face.liveness.live ? "Refused" : "Unknown");

export const markOf = (face, n) => ({ box: face.box, position: n + 1, label: titleOf(face), kind: toneOf(face) });

export const flagsOf = (face, file) => flagList([...face.flags, ...face.quality.flags], face.liveness, file);

function candidates(api, gallery, { candidates: list, threshold, match }) {
  const row = (candidate) => {
    const link = h("a", { href: linkToPerson(gallery, candidate.person), title: candidate.person }, name(labelOf(candidate)));
    const meter = h("span.meter", null, h("i", { style: { width: along(candidate.similarity) } }), h("b", { style: { left: along(threshold) } }));
    return h(match && candidate.similarity >= threshold ? "li.candidate.same" : "li.candidate", null, portrait(api, gallery, candidate), link, meter, h("span", null, score(candidate.similarity)));
  };
  return h("details", null, h("summary", null, count(list.length, "candidate")), h("ol", null, list.map(row)));
}

function detailOf(face) {
  const needed = isRaised(face.flags) && face.candidates?.length > 0 && `needs ${score(face.threshold)}`;
  if (face.match?.similarity == null) return needed && `The nearest scores ${score(face.candidates[0].similarity)}, and ${needed}`;
  return [`Similarity ${score(face.match.similarity)}`, needed && `, and ${needed}`];
}

/** The stored photo that gave the wrong name may be misfiled, or a look-alike's own. Resolves to what became of it. */
async function refile(api, gallery, match, group, isEnrolled) {
  const path = ["galleries", gallery, "people", match.person, "faces", match.face_id];
  const stored = isEnrolled ? null : await api.send("GET", [...path, "image"]).then((response) => response.blob(), unlessMissing);
  const build = (close) => {
    const option = (label, answer) => h("button", { onclick: () => close(answer) }, label);
    const text = [isEnrolled ? "This very picture" : "The face matched this photo, which", " is still filed under ", name(labelOf(match)), ". If it shows ", name(group.person), ", the two will be confused."];
    const options = [option("Leave it"), option("Remove it", "removed"), (isEnrolled || stored) && option("Move it", "moved")];
    return h("div.stack", null, personLine(api, gallery, match), h("p", null, text), h("div.row.end", null, options));
  };
  const answer = await openDialog("Is this photo misfiled?", build);
  if (answer === "moved" && stored) {
    await enrol(api, gallery, { person: group.person, files: [new File([stored], "stored-crop.png")], query: { aligned: true, unique: group.query.unique, liveness: api.may("admin") ? false : null } });
  }
  if (answer) await api.call("DELETE", path, { action: "Delete a photo" });
  return [" The photo under ", name(labelOf(match)), answer ? ` was ${answer}.` : " is still there."];
}

/** `person`, the field for this face's name, and `outcome` outlive the card. `onChange` is told of each attempt's end. */
function enrolling(api, gallery, face, { file, person, outcome, filtered, onChange }, isEnrolled) {
  const { match } = face;
  const place = h("div");
  const change = async (work) => {
    await attempt(outcome, async () => show(outcome, await work()));
    if (outcome.hasChildNodes()) await onChange();
  };
  const said = (...text) => h("small", { role: "status" }, text);
  const store = async (typed, rejected) => {
    const group = await decideWhose(api, gallery, typed, [file], { query: { face_at: pointOf(face) }, rejected });
    if (!group) return null;
    await enrol(api, gallery, group);
    person.clear();
    const refiled = rejected && rejected !== group.person && (await refile(api, gallery, match, group, isEnrolled));
    return said("Enrolled as ", name(group.person), ".", refiled, filtered && " The filter may leave them out here.");
  };
  const remove = async () => (await confirmFaceDeletion(api, gallery, match)) && said("The photo was deleted from ", name(labelOf(match)), ".");
  const naming = () => form("form.inline", () => person.isFilled() && change(() => store(person, match?.person)), person.element, h("button", null, "Enrol"));
  const correct = () => {
    show(place, naming());
    person.input.focus();
  };
  const [label, confirm] = isEnrolled ? ["Remove from their photos", remove] : ["Add to their photos", () => store({ picked: match })];
  const confirming = () => form("form.row", () => change(confirm), h("button.small", null, label), h("button.small", { type: "button", onclick: correct }, "This is someone else"));
  show(place, match && !person.text ? confirming() : naming());
  return place;
}

export function faceCard(api, gallery, face, options) {
  const { match, quality, liveness } = face;
  const isEnrolled = match?.similarity > 0.9995;
  const title = match && api.may("read") ? h("a", { href: linkToPerson(gallery, match.person) }, name(titleOf(face))) : name(titleOf(face));
  const id = match?.name && match.name !== match.person && [name(match.person), " · "];
  const mayEnrol = api.may("write") && (quality.usable || isEnrolled) && (!liveness || liveness.live);
  const words = h("div", null, h("h3", null, h("span.position", null, options.position), title), h("small", null, id, isEnrolled ? "This very picture is enrolled" : detailOf(face)));
  const header = h("header", null, crop(face.crop, ""), words, match?.face_id && portrait(api, gallery, match));
  const changes = [mayEnrol && enrolling(api, gallery, face, options, isEnrolled), options.outcome];
  return h(`li.card.found.${toneOf(face)}`, { tabindex: -1 }, header, flagsOf(face, options.file), changes, face.candidates?.length > 0 && candidates(api, gallery, face));
}
