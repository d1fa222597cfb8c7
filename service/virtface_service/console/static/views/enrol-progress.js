// Enrols photos one request each, so that every skip has its own reason and one bad photo stops no other.

import { withoutField } from "../api.js";
import { h, name, show } from "../dom.js";
import { failure } from "../parts/states.js";
import { number, withCode } from "../words.js";

const AT_ONCE = 3;
// These would meet every later photo too.
const FATAL = ["unauthorized", "forbidden", "not_found", "model_mismatch", "unreachable", "unavailable"];

const warnBeforeLeaving = (event) => event.preventDefault();

class Run {
  counts = { enrolled: 0, "already there": 0, skipped: 0 };
  done = 0;
  stopped = false;
  status = h("p");
  problem = h("div");
  remarks = h("ul.remarks");

  constructor(api, gallery, total, onEnrolled) {
    Object.assign(this, { api, gallery, total, onEnrolled });
    this.bar = h("progress", { max: total, value: 0, "aria-label": "Enrolment" });
    this.#report();
  }

  async take(job) {
    try {
      await this.#enrol(job);
    } catch (error) {
      if (FATAL.includes(error.code)) {
        this.stopped = true;
        return show(this.problem, failure(error));
      }
      this.#skip(job, error);
    }
    this.bar.value = ++this.done;
    this.#report();
  }

  finish() {
    this.bar.hidden = true;
    this.status.role = "status";
    this.#report(this.done < this.total ? `Stopped after ${number(this.done)} of ${number(this.total)}` : "Done");
  }

  async #enrol({ file, person }, force) {
    if (!person) throw new Error("It is not inside a person's folder.");
    const path = ["galleries", this.gallery, "people", person, "faces"];
    const enrolment = await this.api.call("POST", path, { action: "Enrol", files: { image: file }, query: { force } });
    const [face] = enrolment.faces;
    this.counts[face.created ? "enrolled" : "already there"]++;
    if (face.created && enrolment.warnings.length) this.#remark(file, h("span.tag.warn", null, "Enrolled"), enrolment.warnings.map(withoutField).join(" "));
  }

  #skip(job, error) {
    this.counts.skipped++;
    const onclick = async () => {
      row.remove();
      this.counts.skipped--;
      await this.#enrol(job, true).catch((again) => this.#skip(job, again));
      this.#report(this.title);
      this.onEnrolled();
    };
    const anyway = error.code === "poor_quality" && h("button.quiet", { onclick }, "Enrol anyway");
    const row = this.#remark(job.file, h("span.tag.bad", null, "Skipped"), error.message, anyway);
  }

  #remark(file, tag, reason, button) {
    const text = h("p", null, h("b", null, name(file.path ?? file.name)), " ", h("span.muted", null, withCode(reason)));
    return this.remarks.appendChild(h("li", null, tag, text, button));
  }

  #report(title) {
    this.title = title;
    const parts = Object.entries(this.counts).filter(([what, n]) => n || what === "enrolled");
    const lead = title ?? `${number(this.done)} of ${number(this.total)}`;
    show(this.status, h("b", null, `${lead}:`), " ", parts.map(([what, n]) => `${number(n)} ${what}`).join(", "));
  }
}

/** Each job is `{file, person}`. Progress is shown in `place`. */
export async function enrolAll(api, gallery, jobs, place, onEnrolled) {
  const run = new Run(api, gallery, jobs.length, onEnrolled);
  const stop = h("button", { onclick: () => (run.stopped = true) }, "Stop");
  show(place, h("div.row.apart", null, run.status, stop), run.bar, run.problem, run.remarks);
  addEventListener("beforeunload", warnBeforeLeaving);
  const queue = jobs.values();
  const work = async () => {
    for (const job of queue) if (!run.stopped) await run.take(job);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  removeEventListener("beforeunload", warnBeforeLeaving);
  await onEnrolled();
  stop.remove();
  run.finish();
}
