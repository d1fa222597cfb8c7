// What became of each photo of an enrolment. Reports last as long as the tab, or until they are closed.

import { h, keepingFocus, name, show } from "../dom.js";
import { saveFile } from "../parts/files.js";
import { icon } from "../parts/icons.js";
import { attempt, failure } from "../parts/states.js";
import { number, withCode } from "../words.js";

/** A spreadsheet would run a cell that begins like a formula. */
const cell = (text) => `"${text.replace(/^\s*[=+\-@]|^[\t\r]/, "'$&").replaceAll('"', '""')}"`;

/** Fires a bubbling `enrolled` from its element whenever it has changed the gallery. */
class Report {
  total = 0;
  stopped = false;
  #counts = { enrolled: 0, "already there": 0, "held back": 0, skipped: 0 };
  #remarks = new Set();
  #running = 0;
  #status = h("p");
  #bar = h("progress", { "aria-label": "Enrolment" });
  #problem = h("div");
  #list = h("ul.remarks");
  #offer = h("div.row");
  #stop = h("button", { onclick: () => this.stop() }, "Stop");
  #save = h("button.quiet", { onclick: () => this.#download() }, icon("download"), "Save the report");
  #close = h("button.quiet", { "aria-label": "Close the report", onclick: () => this.close() }, icon("cross"));

  constructor(title, onChange = () => {}) {
    Object.assign(this, { title, onChange });
    const head = h("div.row.apart", null, this.#status, h("div.row", null, this.#offer, this.#stop, this.#save, this.#close));
    this.element = h("div.stack.progress", { tabindex: -1 }, head, this.#bar, this.#problem, this.#list);
  }

  /** The files do not outlast a reload, so a restored report offers no remedies. */
  static restored({ title, total, counts, remarks }, onChange) {
    const report = Object.assign(new Report(title, onChange), { total });
    for (const remark of remarks) report.remark(remark);
    for (const [kind, n] of Object.entries(counts)) report.count(kind, n);
    return report;
  }

  toJSON() {
    return { title: this.title, total: this.total, counts: this.#counts, remarks: [...this.#remarks] };
  }

  get isWorthKeeping() {
    return this.#running > 0 || this.#remarks.size > 0 || this.#done < this.total;
  }

  get #done() {
    return Object.values(this.#counts).reduce((sum, n) => sum + n);
  }

  async during(work) {
    const warn = (event) => {
      this.onChange();
      event.preventDefault();
    };
    addEventListener("beforeunload", warn);
    if (!this.#running++) this.stopped = false;
    this.#draw();
    await work();
    removeEventListener("beforeunload", warn);
    this.#running--;
    this.#draw();
    this.onChange();
    this.element.dispatchEvent(new Event("enrolled", { bubbles: true }));
  }

  stop(error) {
    this.stopped = true;
    if (error) show(this.#problem, failure(error));
  }

  close() {
    this.closed = true;
    const place = this.element.parentElement?.closest("[tabindex]");
    if (place) keepingFocus(place, () => this.element.remove());
    else this.element.remove();
    this.onChange();
  }

  count(kind, n = 1) {
    this.#counts[kind] += n;
    this.#draw();
  }

  /** A remedy is `{label, retry}`. This one is for the whole report. */
  offer(remedy) {
    show(this.#offer, this.#button(remedy));
  }

  #button(remedy) {
    const onclick = async ({ currentTarget: button }) => {
      if (button.ariaBusy) return;
      button.ariaBusy = "true";
      await keepingFocus(this.element, () => attempt(this.#problem, remedy.retry));
      button.ariaBusy = null;
    };
    return remedy && h("button.small", { onclick }, remedy.label);
  }

  /** Returns the function that withdraws it. */
  remark(remark, remedy) {
    const { outcome, path, reason, link } = remark;
    const text = h("p", null, h("b", null, name(path)), " ", h("span.muted", null, withCode(reason)), " ", link && h("a", { href: link.href }, "Open ", name(link.text)));
    const row = h("li", null, h(outcome === "Skipped" ? "span.tag.bad" : "span.tag.warn", null, outcome), text, this.#button(remedy));
    this.#remarks.add(remark);
    this.#list.append(row);
    return () => this.#remarks.delete(remark) && row.remove();
  }

  #draw() {
    const running = this.#running > 0;
    const share = `${number(this.#done)} of ${number(this.total)}`;
    const lead = running ? share : this.#done < this.total ? `Stopped after ${share}` : this.#counts["held back"] ? "Needs your decision" : "Done";
    const parts = Object.entries(this.#counts).filter(([kind, n]) => n || kind === "enrolled");
    this.#status.role = running ? null : "status";
    show(this.#status, h("b", null, `${lead}:`), " ", parts.map(([kind, n]) => `${number(n)} ${kind}`).join(", "), " ", h("small", null, "· ", name(this.title)));
    Object.assign(this.#bar, { max: this.total || 1, value: this.#done, hidden: !running });
    this.#stop.hidden = !running;
    this.#close.hidden = running;
    this.#save.hidden = running || !this.#remarks.size;
  }

  #download() {
    const rows = [["photo", "outcome", "reason"], ...[...this.#remarks].map(({ path, outcome, reason }) => [path, outcome, reason])];
    saveFile(new Blob(["\uFEFF", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv" }), "enrolment-report.csv");
  }
}

class Reports {
  element = h("div");

  constructor(key) {
    this.key = key;
    this.all = JSON.parse(sessionStorage.getItem(key) ?? "[]").map((saved) => Report.restored(saved, () => this.#store()));
    show(this.element, this.all.map((report) => report.element));
  }

  /** Earlier reports make way, unless they have something to say. */
  add(title) {
    for (const report of this.all) if (!report.isWorthKeeping) report.close();
    const report = new Report(title, () => this.#store());
    this.all.unshift(report);
    this.element.prepend(report.element);
    return report;
  }

  #store() {
    this.all = this.all.filter((report) => !report.closed);
    try {
      sessionStorage.setItem(this.key, JSON.stringify(this.all.filter((report) => report.isWorthKeeping)));
    } catch {
      // Past the browser's quota a report is still on the page, and can still be saved as a file.
    }
  }
}

const kept = new Map();

/** Those of a gallery's page, or of one person's. The time of creation tells either from a deleted one of the same name. */
export function reportsOf(gallery, person) {
  const key = `virtface-reports ${JSON.stringify([gallery.created_at, gallery.name, person?.created_at, person?.person])}`;
  if (!kept.has(key)) kept.set(key, new Reports(key));
  return kept.get(key);
}
