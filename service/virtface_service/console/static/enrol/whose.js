// Before a person's photos are stored: are they who the operator thinks, and is that person here already?

import { isId } from "../api.js";
import { h, name } from "../dom.js";
import { personLine, thumbnail } from "../parts/crops.js";
import { openDialog } from "../parts/dialogs.js";
import { caution } from "../parts/states.js";
import { unlessMissing } from "../problems.js";
import { folded, labelOf, score } from "../words.js";

export const CHECKED = 8;
const LOOK_ALIKES = 3;
const LARGEST_PAGE = 1000;
// Lenient, so that one person's photos seldom fail, while 99 in 100 pairs of strangers still do.
const FALSE_MATCH_RATE = 0.01;

/** A photo that cannot be read or shows no face is passed over here, and reported by its enrolment. */
const unjudged = (error) => (["no_face", "invalid_image", "unsupported_format", "too_large"].includes(error.code) ? null : Promise.reject(error));

/** Are these photos of one person, or of a whole department? A few pairs tell. Undefined if none can be judged. */
export async function seemMixed(api, gallery, files, signal) {
  const sample = [...new Set([files[0], files[files.length >> 1], files.at(-1)])];
  const pairs = sample.flatMap((image_a, n) => sample.slice(n + 1).map((image_b) => ({ image_a, image_b })));
  const query = { gallery: gallery.name, ...(gallery.threshold == null ? { threshold: 0.5 } : { fmr: FALSE_MATCH_RATE }) };
  const results = (await Promise.all(pairs.map((pair) => api.call("POST", ["verify"], { files: pair, query, signal }).catch(unjudged)))).filter(Boolean);
  return results.length ? results.filter((result) => !result.match).length > results.length / 2 : undefined;
}

/** For each photo, whom it looks like. The gallery's threshold is not raised: a poor photo is no reason to make a second person. */
export async function lookAlikes(api, gallery, files, { face_at } = {}) {
  const query = { face_at, face: "dominant", top_k: LOOK_ALIKES, threshold: gallery.threshold === null ? 0.5 : null };
  const found = [];
  for (const image of files) {
    const answer = await api.call("POST", ["galleries", gallery.name, "identify"], { files: { image }, query }).catch(unjudged);
    if (answer?.faces.length) found.push(answer.faces[0].candidates.filter((each) => each.similarity >= answer.threshold));
  }
  return found;
}

/** `typed` is a picked person, or text that may be someone's id or name. */
async function whoIsMeant(api, gallery, { text, picked }) {
  const people = ["galleries", gallery.name, "people"];
  // Read again, or an enrolment would bring back someone who has been deleted or merged meanwhile.
  if (picked) return { enrolled: await api.call("GET", [...people, picked.person]), namesakes: [] };
  const [enrolled, containing] = await Promise.all([
    isId(text) ? api.call("GET", [...people, text]).catch(unlessMissing) : null,
    // Every page, since a short name is part of many longer ones.
    api.all(people, { query: { q: text, limit: LARGEST_PAGE } }),
  ]);
  const sameName = (each) => [each.person, each.name ?? ""].map(folded).includes(folded(text));
  return { enrolled, namesakes: containing.filter((each) => sameName(each) && each.person !== enrolled?.person) };
}

/** Two people can share a name, but not an id. */
async function newcomer(api, gallery, text, name) {
  for (let n = 1; ; n++) {
    const person = n === 1 ? text : `${text} (${n})`;
    const taken = await api.call("GET", ["galleries", gallery.name, "people", person]).catch(unlessMissing);
    if (!taken) return { person, name: name ?? (n > 1 ? text : null) };
  }
}

/**
 * What must be asked about a group, given what `lookAlikes` has `found`; or null. Its photos must look like the person
 * who is `enrolled` under its id, unless it is `trusted`. `rejected` is the id of someone whom the operator has ruled out.
 */
export function questionOf(gallery, group, found, { mixed, rejected, trusted, text = group.person } = {}) {
  const { enrolled, namesakes = [], files } = group;
  const isMeant = (each) => each.person === enrolled?.person;
  const alike = found.flat().sort((a, b) => b.similarity - a.similarity);
  const rivals = found.flatMap((list) => list.filter((each) => !isMeant(each) && (gallery.unique || (each.person !== rejected && !isMeant(list[0])))));
  const unlike = !trusted && enrolled?.faces.length > 0 && found.some((list) => !list.some(isMeant));
  const photo = files.length === 1 ? "This photo" : "At least one of these photos";
  const doubts = [
    mixed && "These photos seem to show different people.",
    unlike && `${photo} does not look like ${labelOf(enrolled)}.`,
    rivals.length > 0 && `${photo} looks like someone who is already enrolled.`,
    namesakes.length > 0 && `Someone called ${group.name ?? text} is already enrolled.`,
  ].filter(Boolean);
  const offers = [...new Map([enrolled ?? [], rivals, namesakes].flat().map((each) => [each.person, each])).values()];
  return doubts.length ? { group, text, doubts, offers, alike, warned: mixed || unlike } : null;
}

/** Shows each question's photos beside whom they may be. Resolves to a map from those that were answered to the group to enrol. */
export async function ask(api, gallery, questions) {
  const overrides = ({ alike }, person) => gallery.unique && alike.some((each) => each.person !== person?.person);
  const barred = (question, person) => overrides(question, person) && !api.may("admin");
  const answers = new Map();
  const build = (close) => {
    const answer = (n, person) => {
      if (!answers.has(questions[n]) && !barred(questions[n], person)) answers.set(questions[n], person) && rows[n].remove();
      if (answers.size === questions.length) close();
    };
    const choice = (n, person, label, attributes) => h("button", { disabled: barred(questions[n], person), onclick: () => answer(n, person), ...attributes }, label);
    const rows = questions.map(({ group, text, doubts, offers, alike }, n) => {
      const offer = (person) => {
        const similarity = alike.find((each) => each.person === person.person)?.similarity;
        const line = personLine(api, gallery.name, person, similarity ? `looks alike, at ${score(similarity, 2)}` : "does not look alike");
        return h("li", null, line, choice(n, person, "Add to them", { "aria-label": `Add to ${labelOf(person)}` }));
      };
      const own = h("div.row.probes", null, group.files.slice(0, CHECKED).map((file) => thumbnail(api, file)), h("b", null, name(group.name ?? text ?? "")));
      const create = text && h("li.end", null, choice(n, null, offers.length ? "Make a new person" : "Enrol anyway"));
      return h("li", null, own, h("div.stack.tight", null, caution(doubts.join(" ")), h("ul.choices", null, offers.map(offer), create)));
    });
    const forAll = (label, personOf) => h("button", { onclick: () => questions.forEach((each, n) => personOf(each) !== undefined && answer(n, personOf(each))) }, label);
    const all = questions.length > 1 && [forAll("Add each to their look-alike", (each) => (each.warned ? undefined : each.alike[0])), forAll("Make each a new person", () => null)];
    const rule = questions.some((each) => barred(each)) && h("small", null, "This gallery allows one person for each face. Only an admin key can make an exception, as twins need.");
    const leave = h("button", { autofocus: true, onclick: () => close() }, questions.length > 1 ? "Leave the rest" : "Cancel");
    return h("div.stack", null, h("ul.questions", null, rows), rule, h("div.row.end", null, all, leave));
  };
  await openDialog(questions.length > 1 ? `Check who these ${questions.length} are` : "Check who this is", build, { wide: true });
  for (const [question, person] of answers) {
    const { group, text, alike, warned } = question;
    // A list's name and details are those of its own person, and must not overwrite a look-alike's.
    const who = person ? { ...(person.person === group.person && group), person: person.person } : { ...group, ...(await newcomer(api, gallery, text, group.name)) };
    const seen = warned || (person && !alike.some((each) => each.person === person.person));
    const query = { ...group.query, unique: overrides(question, person) ? false : null };
    answers.set(question, { ...who, files: group.files, query, holdBack: false, sure: seen && group.files.length <= CHECKED });
  }
  return answers;
}

/** Resolves to the group to enrol, or to undefined if the operator thinks better of it. `vouched` photos are known to belong together. */
export async function decideWhose(api, galleryName, { text = null, picked }, files, { query, rejected, vouched } = {}) {
  const gallery = await api.call("GET", ["galleries", galleryName]);
  const group = { ...(await whoIsMeant(api, gallery, { text, picked })), files, query };
  const found = await lookAlikes(api, gallery, gallery.faces ? files.slice(0, CHECKED) : [], query);
  const mixed = !vouched && !group.enrolled?.faces.length && (await seemMixed(api, gallery, files));
  const question = questionOf(gallery, group, found, { mixed, rejected, text });
  if (question) return (await ask(api, gallery, [question])).get(question);
  return { files, query, ...(group.enrolled ? { person: group.enrolled.person } : await newcomer(api, gallery, text)) };
}
