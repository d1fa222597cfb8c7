// Who would be made from these files? Nothing is written until the operator has seen it.

import { latestOnly } from "../api.js";
import { field, h, keepingFocus, name, show, whenSeen } from "../dom.js";
import { portrait, thumbnail } from "../parts/crops.js";
import { askAndDo } from "../parts/dialogs.js";
import { pickButton } from "../parts/files.js";
import { icon } from "../parts/icons.js";
import { PersonField } from "../parts/person-field.js";
import { busy, caution, failure } from "../parts/states.js";
import { count, labelOf, number, withCode } from "../words.js";
import { changesOf, isList, mayBePhoto, pathOf, planOf, planOfOne, rootOf } from "./groups.js";
import { seemMixed } from "./whose.js";

const ROWS = 50;
const THUMBNAILS = 4;
const CHECKED = 8;

const WAYS = { folders: "Each folder is a person", files: "Each file is a person, named by the file", one: "All photos show one person" };
const ENCODINGS = {
  "": "Unicode or Western European", cp1250: "Central European", cp1251: "Cyrillic", cp1253: "Greek", cp1254: "Turkish", cp1255: "Hebrew", cp1256: "Arabic",
  macintosh: "Older Mac", gb18030: "Chinese, simplified", big5: "Chinese, traditional", cp932: "Japanese", cp949: "Korean",
};
const RIGHT = "They are right as shown";

/** The server speaks of the command's flags. */
const withoutFlags = (text) =>
  text
    .replace(/name its encoding, as in --encoding [\w-]+/, "choose its alphabet")
    .replace("--encoding", "the list's alphabet")
    .replace("give --force", `tick “${RIGHT}”`)
    .replace("give --flat", `choose “${WAYS.files}”`)
    .replace("With --flat,", "By their names,")
    .replace("--list", "list");

const isDoubtful = (group) => changesOf(group).length > 0 || group.namesakes?.length > 0;

class Preview {
  #fresh = latestOnly();
  #plan = null;
  #options = h("div.stack.tight", { tabindex: -1 });
  #summary = h("div.stack.tight", { role: "status" });
  #rows = h("ul.planned", { tabindex: 0, "aria-label": "People to enrol" });
  #encoding = h("select", { onchange: () => this.#update() }, Object.entries(ENCODINGS).map(([value, label]) => h("option", { value }, label)));
  #holdBack = h("input", { type: "checkbox", checked: true });
  #force = h("input", { type: "checkbox", onchange: () => this.#update() });
  #holdBackField = field("Hold back anyone with the face or the name of a person already enrolled", this.#holdBack);
  #waive = h("input", { type: "checkbox" });
  button = h("button.primary", null, "Enrol");

  constructor(api, gallery, files, list, way, typed) {
    Object.assign(this, { api, gallery, files, list, way });
    this.person = new PersonField(api, gallery.name, { value: typed.text || rootOf(files) });
    this.person.picked = typed.picked;
    const radio = ([way, label]) => {
      const onchange = () => this.#choose(way);
      return field(label, h("input", { type: "radio", name: "way", checked: way === this.way, autofocus: way === this.way, onchange }));
    };
    const ways = h("fieldset.stack.tight", null, h("legend", null, "Who is in each photo?"), Object.entries(WAYS).map(radio));
    const waiver = gallery.unique && gallery.require_liveness && api.may("admin") && field("Trust these files: do not check that they are live", this.#waive);
    this.element = h("div.preview", null, h("div.stack", null, ways, this.#options, this.#holdBackField, waiver), h("div.stack.tight", null, this.#summary, this.#rows));
    this.#choose(this.way);
  }

  result() {
    if (!this.#plan) throw new Error("Wait until the photos have been looked at.");
    const terms = { holdBack: this.#holdBack.checked, query: this.#waive.checked ? { liveness: false } : {} };
    return { ...this.#plan, groups: this.#plan.groups.map((group) => ({ ...group, ...terms })), typed: this.way === "one" && this.person };
  }

  close() {
    this.#fresh();
  }

  #choose(way) {
    this.way = way;
    const use = (list) => {
      [this.list, this.#force.checked] = [list, false];
      keepingFocus(this.#options, () => this.#choose(way));
    };
    const offer = (file) => h("button.small", { type: "button", onclick: () => use(file) }, h("span", null, "Use ", name(file.name)));
    const lists = this.list
      ? [h("button.chip", { type: "button", "aria-label": "Use no list", onclick: () => use(null) }, name(this.list.name), icon("cross"))]
      : this.files.filter(isList).slice(0, THUMBNAILS).map(offer);
    const about = this.list ? field("The list's alphabet", this.#encoding) : h("small", null, "A list is a CSV file with the columns person, photo and name. Other columns become details.");
    const pick = pickButton("button.small", "Choose a list", { accept: ".csv,.tsv,.txt" }, ([file]) => use(file));
    show(this.#options, way === "one" ? field("Who is it?", this.person.element) : [h("div.row", null, pick, lists), about]);
    this.#holdBackField.hidden = way === "one" || this.gallery.threshold == null;
    this.#holdBack.checked &&= this.gallery.threshold != null;
    this.#update();
  }

  async #update() {
    const signal = this.#fresh();
    this.#plan = null;
    this.button.disabled = true;
    show(this.button, "Enrol");
    show(this.#rows);
    show(this.#summary, busy("Looking at the files…"));
    const options = { list: this.list, flat: this.way === "files", encoding: this.#encoding.value || null, force: this.#force.checked, signal };
    try {
      const plan = await (this.way === "one" ? planOfOne(this.api, this.gallery.name, this.files, signal) : planOf(this.api, this.gallery.name, this.files, options));
      const { groups } = plan;
      this.#describe(plan, new Set(), h("small", null, "Checking that each person's photos belong together…"));
      const mixed = new Set();
      const several = groups.filter((group) => group.files.length > 1);
      for (const group of several.toSorted((a, b) => b.files.length - a.files.length).slice(0, CHECKED)) {
        if (await seemMixed(this.api, this.gallery, group.files, signal)) mixed.add(group);
      }
      if (signal.aborted) return;
      const sampled = several.length > CHECKED && h("small", null, `The photos of the ${CHECKED} people who have the most were spot-checked.`);
      this.#describe(plan, mixed, mixed.size ? this.#objection(mixed.size) : sampled);
      this.#plan = { ...plan, groups: groups.map((group) => ({ ...group, sure: mixed.has(group) && !group.enrolled })) };
      this.button.disabled = !groups.length;
    } catch (error) {
      if (signal.aborted) return;
      const words = error.code === "invalid_request" ? withoutFlags(error.detail) : error.message;
      show(this.#summary, failure({ message: words }, error.code !== "invalid_request" && (() => this.#update())), words.includes(RIGHT) && field(RIGHT, this.#force));
    }
  }

  #objection(n) {
    const text = `${count(n, "person", "people")} here would be made from photos that seem to show different people. Choose another way to tell who is who.`;
    return [caution(text), field(RIGHT, h("input", { type: "checkbox", required: true }))];
  }

  #describe({ groups, leftOut, warnings = [] }, mixed, remark) {
    const people = count(groups.length, "person", "people");
    const photos = count(groups.reduce((sum, group) => sum + group.files.length, 0), "photo");
    const reasons = leftOut.slice(0, ROWS).map(({ path, reason }) => h("li", null, h("b", null, name(path)), " ", withCode(reason)));
    const skipped = leftOut.length > 0 && h("details", null, h("summary", null, `${number(leftOut.length)} left out`), h("ul.remarks", null, reasons));
    const doubtful = groups.filter(isDoubtful);
    const clash = doubtful.length > 0 && caution(`${count(doubtful.length, "person", "people")}, listed first, would change someone who is enrolled, or have their name.`);
    show(this.#summary, h("h3", null, `${people} from ${photos}`), warnings.map((each) => h("small", null, withoutFlags(each))), clash, remark, skipped);
    show(this.button, `Enrol ${people}`);
    if (this.#rows.hasChildNodes() && !mixed.size) return;
    show(this.#rows);
    this.#addRows([...new Set([...mixed, ...doubtful, ...groups])], mixed);
  }

  #addRows(groups, mixed) {
    const rows = groups.slice(0, ROWS).map((group) => this.#row(group, mixed.has(group)));
    this.#rows.append(...rows);
    if (groups.length > ROWS) whenSeen(rows.at(-1), () => this.#addRows(groups.slice(ROWS), mixed));
  }

  #row(group, isMixed) {
    const { person, files, enrolled, namesakes = [] } = group;
    const known = (other, ...text) => h("div.row", null, portrait(this.api, this.gallery.name, other), h("small", null, text));
    const change = ([what, from, to]) => h("small.change", null, name(what), ": ", from == null ? "none" : name(typeof from === "string" ? from : JSON.stringify(from)), " → ", name(to));
    const title = [h("b", null, name(person ? labelOf(group) : "One person")), " ", isMixed && h("span.tag.warn", null, "Different people?")];
    const size = h("small", null, group.name && [name(person), " · "], count(files.length, "photo"));
    const adds = enrolled && known(enrolled, "Adds to ", name(labelOf(enrolled)), ", who is already enrolled");
    const clashes = namesakes.map((other) => known(other, "Has the name of ", name(labelOf(other)), ", who is enrolled as ", name(other.person)));
    const thumbnails = h("div.row", null, files.slice(0, THUMBNAILS).map((file) => thumbnail(this.api, file)));
    return h("li", null, h("div", null, title, size, adds, changesOf(group).map(change), clashes), thumbnails);
  }
}

/** Files that lie in no folders of their own are one person's or many portraits, and only their faces tell which. */
async function likelyWay(api, gallery, files, list, typed) {
  const root = rootOf(files);
  const photos = files.filter((file) => mayBePhoto(file) && !file.name.startsWith("."));
  if (!photos.length) throw new Error("There are no photos among those files. If they are in a zip file, unpack it first.");
  if (photos.some((file) => pathOf(file).split("/").length > (root ? 2 : 1))) return "folders";
  if (list) return "files";
  return typed.text || (root && photos.length === 1) || (await seemMixed(api, gallery, photos)) === false ? "one" : "files";
}

/** Resolves to `{groups, leftOut}`, with `typed` if all photos show the person named there; or to undefined. */
export async function previewEnrolment(api, gallery, files, typed) {
  // A list within a folder may be any stray file, so it is only offered.
  const list = files.length > 1 ? files.find((file) => isList(file) && !pathOf(file).includes("/")) : null;
  const others = files.filter((file) => file !== list);
  const preview = new Preview(api, gallery, others, list, await likelyWay(api, gallery, others, list, typed), typed);
  const plan = await askAndDo(`Enrol into ${gallery.name}`, preview.element, preview.button, () => preview.result(), { wide: true });
  preview.close();
  return plan;
}
