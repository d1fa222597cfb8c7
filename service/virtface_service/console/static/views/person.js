// One person's page. Every change reads them again, so that nothing on it is older than the last action.

import { linkToPerson, recordState } from "../address.js";
import { field, h, keepingFocus, name, show } from "../dom.js";
import { checking } from "../enrol/panel.js";
import { planOfOne } from "../enrol/groups.js";
import { reportsOf } from "../enrol/report.js";
import { enrolAll } from "../enrol/run.js";
import { decideWhose } from "../enrol/whose.js";
import { takePhoto } from "../parts/camera.js";
import { personLine, portrait } from "../parts/crops.js";
import { askAndDo, confirmDeletion, confirmFaceDeletion } from "../parts/dialogs.js";
import { acceptDrops, acceptPastes, pickButton, saveFile } from "../parts/files.js";
import { flagTag } from "../parts/flags.js";
import { icon } from "../parts/icons.js";
import { attempt, empty, heading, load, section } from "../parts/states.js";
import { unlessMissing } from "../problems.js";
import { count, day, labelOf, score } from "../words.js";
import { askToMerge } from "./merge.js";
import { lastList } from "./people.js";
import { detailsForm } from "./person-details.js";

const NEAREST = 5;

class PersonPage {
  element = h("div.stack", { tabindex: -1 });
  #heading = h("div");
  #problem = h("div");
  #photos = h("div");
  #adding = h("div.checking");
  #reports = h("div", { onenrolled: () => this.#act(() => this.#refresh()) });
  #edited = false;
  #details = h("div", { oninput: () => (this.#edited = true), onclick: () => (this.#edited = true) });
  #nearest = h("div");

  constructor(api, gallery, person) {
    Object.assign(this, { api, gallery, person, writable: api.may("write") });
    const add = (files) => this.#add(files);
    const shoot = () => takePhoto().then((photo) => photo && add([photo]));
    const adders = [pickButton("button", [icon("photo"), "Add photos"], { multiple: true }, add), h("button", { onclick: shoot }, icon("camera"), "Camera")];
    const photos = section("Photos", this.#photos, this.writable && h("div.row", null, adders), this.#adding, this.#reports);
    if (this.writable) acceptPastes(acceptDrops(photos, add), add);
    const left = h("div.stack", null, photos, section("Nearest other people", this.#nearest));
    show(this.element, this.#heading, this.#problem, h("div.person-page", null, left, section("About", this.#details)));
    this.reports = reportsOf(gallery, person);
    show(this.#reports, this.reports.element);
    this.#draw();
    this.#drawDetails();
  }

  get #path() {
    return ["galleries", this.gallery.name, "people", this.person.person];
  }

  #act(change) {
    return keepingFocus(this.element, () => attempt(this.#problem, change));
  }

  async #refresh() {
    this.person = await this.api.call("GET", this.#path);
    this.#draw();
  }

  /** After a merge or a new id. Going back must not lead to the id that is gone, and what is not saved yet stays. */
  #become(person) {
    if (!person) return;
    this.person = person;
    if (this.element.isConnected) recordState(linkToPerson(this.gallery.name, person.person));
    this.#draw();
    if (!this.#edited) this.#drawDetails();
  }

  #draw() {
    const { person, api } = this;
    const button = (selector, action, ...label) => h(selector, { onclick: () => this.#act(() => action.call(this)) }, label);
    const facts = ["Id ", name(person.person), ` · ${count(person.faces.length, "photo")} · since ${day(person.created_at)} `];
    const actions = [
      api.may("admin") && button("button", this.#export, icon("download"), "Export"),
      this.writable && [button("button", this.#changeId, "Change id"), button("button.risky", this.#delete, "Delete person")],
    ];
    show(this.#heading, heading(name(labelOf(person)), [facts, person.expires_at && h("span.tag.warn", null, `Is erased on ${day(person.expires_at)}`)], actions));
    const none = h("p.muted", null, "They have no photo, so nobody is recognised as them.");
    show(this.#photos, person.faces.length ? h("ul.stored", null, person.faces.map((face) => this.#tile(face))) : none);
    load(this.#nearest, () => this.#neighbours());
  }

  #drawDetails() {
    this.#edited = false;
    const details = detailsForm(this.api, this.gallery, this.person, () => this.#path, async () => {
      await this.#refresh();
      this.#drawDetails().saySaved();
    });
    show(this.#details, details.element);
    return details;
  }

  #tile(face) {
    const stored = { person: this.person.person, name: this.person.name, face_id: face.id, has_crop: face.has_crop };
    const remove = async () => (await confirmFaceDeletion(this.api, this.gallery.name, stored)) && this.#refresh();
    const button = this.writable && h("button.quiet", { onclick: () => this.#act(remove) }, "Delete photo");
    return h("li", null, portrait(this.api, this.gallery.name, stored), h("small", null, day(face.created_at)), face.quality?.flags.map(flagTag), button);
  }

  async #neighbours() {
    const { api, gallery, person } = this;
    const { candidates, threshold } = await api.call("GET", [...this.#path, "similar"], { query: { top_k: NEAREST } });
    const row = (other) => {
      const merge = async () => this.#become(await askToMerge(api, gallery.name, [person.person, other.person]));
      const alike = threshold != null && other.similarity >= threshold;
      const link = h("a", { href: linkToPerson(gallery.name, other.person) }, personLine(api, gallery.name, other, `similarity ${score(other.similarity, 2)}`));
      const button = this.writable && h("button.small", { "aria-label": `Merge with ${labelOf(other)}`, onclick: () => this.#act(merge) }, "Merge");
      return h("li", null, link, alike && h("span.tag.warn", null, "Could be mistaken"), button);
    };
    return candidates.length ? h("ul.choices", null, candidates.map(row)) : h("p.muted", null, "There is nobody to compare them with.");
  }

  #add(chosen) {
    return checking(this.#adding, async () => {
      const { groups: [{ files }], leftOut } = await planOfOne(this.api, this.gallery.name, chosen);
      const group = await decideWhose(this.api, this.gallery.name, { picked: this.person }, files);
      if (!group) return;
      const report = this.reports.add(group.person === this.person.person ? labelOf(this.person) : group.person);
      enrolAll(this.api, this.gallery, { groups: [group], leftOut }, report);
    });
  }

  async #export() {
    const response = await this.api.send("GET", [...this.#path, "export"], { action: "Export a person" });
    saveFile(await response.blob(), `${this.person.person}.json`);
  }

  async #changeId() {
    const id = h("input", { required: true, value: this.person.person, maxlength: 200, dir: "auto" });
    const change = async () => {
      const into = id.value.trim().normalize();
      if (into === this.person.person) return this.person;
      // The same request merges two people if the id is taken.
      const holder = await this.api.call("GET", ["galleries", this.gallery.name, "people", into]).catch(unlessMissing);
      if (holder) throw new Error(`That id belongs to ${labelOf(holder)}. Choose another, or merge the two if they are one person.`);
      return this.api.call("POST", [...this.#path, "merge"], { action: "Change an id", json: { into } });
    };
    const content = field("New id", id, "Programs know the person by this id, and will no longer find them under the old one.");
    this.#become(await askAndDo("Change the id", content, h("button.primary", null, "Change"), change));
  }

  async #delete() {
    await this.#refresh();
    const { api, gallery, person } = this;
    const text = ["This deletes ", name(labelOf(person)), ` and ${count(person.faces.length, "photo")}.`];
    const request = () => api.call("DELETE", this.#path, { action: "Delete a person" });
    if (await confirmDeletion("Delete this person?", text, request, personLine(api, gallery.name, person))) location.replace(lastList(gallery.name));
  }
}

export async function personPage(api, gallery, id) {
  const person = await api.call("GET", ["galleries", gallery.name, "people", id]).catch(unlessMissing);
  if (person) return new PersonPage(api, gallery, person).element;
  const text = ["Nobody here has the id “", name(id), "”. They may have been deleted, or merged with someone else."];
  return h("div.card", null, empty("people", "No such person", text));
}
