// Enrols each person's photos together, so that the server checks them all before it stores any.

import { linkToPerson } from "../address.js";
import { h, name } from "../dom.js";
import { openDialog } from "../parts/dialogs.js";
import { faceButtons, facesIn, pointOf } from "../parts/face-choice.js";
import { unlessMissing } from "../problems.js";
import { labelOf } from "../words.js";
import { changesOf, pathOf } from "./groups.js";
import { ask, CHECKED, lookAlikes, questionOf } from "./whose.js";

const AT_ONCE = 3;
const MOST_PHOTOS = 32;
const MOST_BYTES = 48 << 20;
// These would meet every later photo too.
const FATAL = ["unauthorized", "forbidden", "not_found", "model_mismatch", "unreachable", "unavailable", "overloaded"];

/** A group is `{person, files}`, and perhaps a list's details, `query` and `holdBack`. If the operator is `sure`, its faces may differ. */
export function enrol(api, gallery, { person, files, name, metadata = {}, expires_at, query, sure }) {
  const fields = { ...(name && { name }), ...(expires_at && { expires_at }), ...(Object.keys(metadata).length > 0 && { metadata: JSON.stringify(metadata) }) };
  const path = ["galleries", gallery, "people", person, "faces"];
  const send = (more) => api.call("POST", path, { action: "Enrol", files: { image: files }, fields, query: { liveness: files[0].liveness, ...query, ...more } });
  // Not forced from the start, which would let poor photos in too.
  return send().catch((error) => (sure && error.code === "different_person" ? send({ force: true }) : Promise.reject(error)));
}

function batchOf(files, most) {
  let bytes = 0;
  return files.slice(0, most).filter((file, n) => (bytes += file.size) <= MOST_BYTES || !n);
}

class Run {
  /** Each open question, with the function that takes it off the report. */
  #held = new Map();

  constructor(api, gallery, report) {
    Object.assign(this, { api, gallery, report });
  }

  takeAll(groups) {
    const queue = groups.values();
    const work = async () => {
      for (const group of queue) await this.#take(group).catch((error) => this.report.stop(error));
    };
    return this.report.during(() => Promise.all(Array.from({ length: AT_ONCE }, work)));
  }

  /** A refusal names one photo. That is set aside, and the others are sent again. */
  async #take(group) {
    let [{ files }, most, checked] = [group, MOST_PHOTOS, !group.holdBack];
    const strangers = [];
    while (files.length && !this.report.stopped) {
      const batch = batchOf(files, most);
      try {
        if (!checked && (await this.#heldBeforehand({ ...group, files }, batch.length))) return;
        checked = true;
        await this.#enrol({ ...group, files: batch });
        files = files.slice(batch.length);
      } catch (error) {
        if (FATAL.includes(error.code) || !error.code) throw error;
        if (error.code === "duplicate_face") {
          const other = { ...(await this.#person(error.person)), similarity: error.similarity };
          this.#holdBack(questionOf(this.gallery, { ...group, files }, [[other]]));
          break;
        }
        if (error.code === "too_large" && !error.field && batch.length > 1) {
          [most, checked] = [batch.length >> 1, !group.holdBack];
          continue;
        }
        const largest = error.code === "too_large" && batch.reduce((a, b) => (b.size > a.size ? b : a));
        const refused = error.outsiders?.map((n) => batch[n]) ?? [batch[error.position - 1] || largest || batch].flat();
        if (error.code === "different_person") strangers.push(...refused);
        else for (const file of refused) this.#skip(group, file, error);
        files = files.filter((file) => !refused.includes(file));
      }
    }
    if (!strangers.length) return;
    const enrolled = await this.#person(group.person).catch(unlessMissing);
    this.#holdBack(questionOf(this.gallery, { ...group, enrolled, files: strangers }, [[]], { mixed: !enrolled?.faces.length }));
  }

  #person(id) {
    return this.api.call("GET", ["galleries", this.gallery.name, "people", id]);
  }

  /** For what one request cannot check: a name, the photos past the first `sent`, and details that only the right face may change. */
  async #heldBeforehand(group, sent) {
    const trusted = !changesOf(group).length;
    const files = group.files.filter((_, n) => n >= sent || (n < CHECKED && (!trusted || group.namesakes.length)));
    const question = questionOf(this.gallery, group, await lookAlikes(this.api, this.gallery, files, group.query), { trusted });
    if (question) this.#holdBack(question);
    return Boolean(question);
  }

  async #enrol(group) {
    const send = (more) => enrol(this.api, this.gallery.name, { ...group, query: { ...group.query, ...more } });
    // `unique` also refuses a forced photo that resembles nobody, and the operator has asked for that one.
    const anyway = (error) => (error.code === "poor_quality" && group.query?.force ? send() : Promise.reject(error));
    const { person, faces, warnings } = await (group.holdBack ? send({ unique: true }).catch(anyway) : send());
    faces.forEach((face, n) => {
      const created = face.created && faces.findIndex(({ id }) => id === face.id) === n;
      this.report.count(created ? "enrolled" : "already there");
      const label = faces.length > 1 ? `image ${n + 1}: ` : "image: ";
      const doubts = [...warnings.filter((each) => each.startsWith(label)).map((each) => each.slice(label.length)), ...face.quality.warnings];
      const link = { href: linkToPerson(this.gallery.name, person), text: person };
      if (created && doubts.length) this.report.remark({ outcome: "Enrolled", path: pathOf(group.files[n]), reason: doubts.join(" "), link });
    });
  }

  #skip(group, file, error) {
    const again = (query) => {
      withdraw();
      return this.takeAll([{ ...group, files: [file], query: { ...group.query, ...query } }]);
    };
    const chooseFace = async () => {
      const faces = await facesIn(this.api, file);
      const build = (close) => h("div.stack", null, h("p", null, "Which of them is ", name(labelOf(group)), "?"), faceButtons(faces, null, close));
      const n = await openDialog("Choose the face", build);
      if (n != null) await again({ face_at: pointOf(faces[n]) });
    };
    const remedies = {
      poor_quality: !group.query?.force && { label: "Enrol anyway", retry: () => again({ force: true }) },
      multiple_faces: { label: "Choose the face", retry: chooseFace },
    };
    const withdraw = this.#setAside("Skipped", [file], error.message, remedies[error.code]);
  }

  #holdBack(question) {
    this.#held.set(question, this.#setAside("Held back", question.group.files, question.doubts.join(" "), { label: "Compare", retry: () => this.#settle([question]) }));
    this.#offerAll();
  }

  async #settle(questions) {
    // Its safeguards may have changed since the page was opened.
    this.gallery = await this.api.call("GET", ["galleries", this.gallery.name]);
    const answers = await ask(this.api, this.gallery, questions);
    for (const question of answers.keys()) {
      this.#held.get(question)();
      this.#held.delete(question);
    }
    this.#offerAll();
    await this.takeAll([...answers.values()]);
  }

  #offerAll() {
    this.report.offer(this.#held.size > 1 && { label: `Compare all ${this.#held.size}`, retry: () => this.#settle([...this.#held.keys()]) });
  }

  /** Returns the function that takes the files off the report again. */
  #setAside(outcome, files, reason, remedy) {
    const withdraw = this.report.remark({ outcome, path: files.map(pathOf).join(", "), reason }, remedy);
    this.report.count(outcome.toLowerCase(), files.length);
    return () => {
      withdraw();
      this.report.count(outcome.toLowerCase(), -files.length);
    };
  }
}

/** `leftOut` are `{path, reason}` of files that were never sent. */
export function enrolAll(api, gallery, { groups, leftOut = [] }, report) {
  report.total = groups.reduce((sum, group) => sum + group.files.length, leftOut.length);
  report.count("skipped", leftOut.length);
  for (const each of leftOut) report.remark({ outcome: "Skipped", ...each });
  return new Run(api, gallery, report).takeAll(groups);
}
