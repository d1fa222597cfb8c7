import { linkTo, recordState, recordStep } from "../address.js";
import { latestOnly } from "../api.js";
import { field, h, keepingFocus, show } from "../dom.js";
import { fromTheLeft } from "../parts/face-choice.js";
import { acceptPastes } from "../parts/files.js";
import { filter } from "../parts/filter.js";
import { PersonField } from "../parts/person-field.js";
import { PhotoSlot } from "../parts/photo.js";
import { empty, heading, load, noSuchGallery } from "../parts/states.js";
import { count, oneIn, score } from "../words.js";
import { faceCard, markOf } from "./identified-face.js";
import { LiveView } from "./live.js";

function summary({ faces, threshold, extrapolated }, gallery) {
  const named = faces.filter((face) => face.match).length;
  const risk = gallery.threshold != null && `, set to name ${oneIn(gallery.fpir)} strangers by mistake`;
  return h(
    "div",
    { role: "status" },
    h("h2", null, `${count(faces.length, "face")}: ${named} named, ${faces.length - named} unknown`),
    h("small", null, `The threshold is ${score(threshold)}`, risk, risk && extrapolated && " (an estimate)", "."),
  );
}

export class IdentifyView {
  #opening = latestOnly();
  #fresh = latestOnly();
  /** Null for a `match` key, which may not list them. */
  #galleries = null;
  #name = null;
  #where = [];
  #live = null;
  /** For each face of the photo, what is being typed and what came of it. */
  #names = [];
  #body = h("div.stack");
  #source = h("div.source");
  /** What came of an enrolment whose card has gone meanwhile. */
  #late = h("div.stack.tight");
  #results = h("div.stack", { tabindex: -1 });
  #threshold = h("input", { type: "number", min: -1, max: 1, step: 0.01, value: 0.5, onchange: () => this.#search() });
  #thresholdField = field("Threshold", this.#threshold, "This gallery's model has no measured error rates.");
  #modes = ["Photo", "Live camera"].map((label, n) => h("button", { onclick: () => this.#showSource(n === 1) }, label));

  constructor(api) {
    this.api = api;
    this.slot = new PhotoSlot(api, "Photo", { onChange: () => this.#startOver() });
    this.switch = h("div.switch", { role: "group", "aria-label": "Source" }, this.#modes);
    const title = heading("Identify", "Who is this? Each face is looked up in a gallery.", this.switch);
    this.element = h("div.stack", null, title, this.#body);
    acceptPastes(this.slot.element, (files) => this.slot.take(files));
  }

  open(parameters) {
    const signal = this.#opening();
    this.switch.hidden = true;
    show(this.#body);
    load(this.#body, () => this.#build(parameters, signal), { signal });
    return this.element;
  }

  leave() {
    this.#opening();
    this.#live?.stop();
    this.#live = null;
  }

  /** Undefined if none is chosen, or the address names one that is not there. No other is ever used in its place. */
  get #gallery() {
    if (!this.#name) return undefined;
    return this.#galleries ? this.#galleries.find((each) => each.name === this.#name) : { name: this.#name };
  }

  get #link() {
    return linkTo("identify", { gallery: this.#name, where: this.#where });
  }

  async #build(parameters, signal) {
    this.#galleries = this.api.may("read") ? await this.api.all(["galleries"]) : null;
    if (signal.aborted) return null;
    const [before, named] = [this.#name, parameters.get("gallery")?.normalize()];
    const only = this.#galleries?.length === 1 ? this.#galleries[0].name : this.api.auth.gallery;
    this.#name = named || this.#gallery?.name || only;
    if (named || this.#name !== before) this.#where = this.#galleries ? parameters.getAll("where") : [];
    if (this.#name !== before) this.#names = [];
    recordState(this.#link);
    if (this.#galleries?.length === 0 && !named) {
      const create = h("a.button.primary", { href: "#galleries" }, "Go to galleries");
      const text = "Identify looks faces up among people whom you have enrolled.";
      return h("div.card", null, empty("people", "There is no gallery yet", text, create));
    }
    this.switch.hidden = false;
    this.#showSource(false);
    return h("div.identify", null, this.#source, h("div.stack", null, this.#choices(), this.#thresholdField, this.#late, this.#results));
  }

  #choices() {
    const options = this.#galleries?.map(({ name }) => h("option", { value: name, selected: name === this.#name }, name));
    const none = !this.#gallery && h("option", { value: "", selected: true, disabled: true }, "Choose a gallery");
    const choice = options ? h("select", null, none, options) : h("input", { value: this.#name, placeholder: "Its name" });
    const change = () => {
      recordStep(this.#link);
      if (this.#live) this.#showSource(true);
      else this.#search();
    };
    choice.addEventListener("change", () => {
      this.#name = choice.value;
      this.#names = [];
      change();
    });
    const onFilter = (where) => {
      this.#where = where;
      change();
    };
    return h("div.row.scope", null, field("Gallery", choice), options && filter(this.#where, onFilter));
  }

  #showSource(live) {
    this.#live?.stop();
    const onHold = (frame) => {
      this.#showSource(false);
      this.#modes[0].focus();
      this.slot.take([frame]);
    };
    const gallery = this.#gallery;
    const identify = (file, options) => this.#identify(gallery, file, options);
    this.#live = live && gallery ? new LiveView({ identify, onHold, checksAlways: gallery.require_liveness }) : null;
    this.#modes.forEach((button, n) => (button.ariaPressed = String(Boolean(this.#live) === (n === 1))));
    show(this.#source, (this.#live ?? this.slot).element);
    this.#search();
  }

  #startOver() {
    show(this.#late);
    this.#names = [];
    this.#search();
  }

  #identify({ name, threshold }, file, { query, ...options }) {
    const asked = { ...query, where: this.#where, liveness: file.liveness, threshold: threshold === null ? this.#threshold.value : null };
    return this.api.call("POST", ["galleries", name, "identify"], { ...options, files: { image: file }, query: asked });
  }

  #search({ quietly } = {}) {
    const signal = this.#fresh();
    const gallery = this.#gallery;
    this.#thresholdField.hidden = gallery?.threshold !== null;
    this.#modes[1].disabled = !gallery;
    this.slot.mark([]);
    if (!quietly) show(this.#results);
    const build = async () => {
      if (this.#live) return this.#live.results;
      if (!gallery) return this.#name ? noSuchGallery(this.#name) : empty("people", "Choose a gallery", "Faces are looked up among its people.");
      return this.slot.file ? this.#faces(gallery, signal) : empty("people", "Add a photo", "One face or a whole group. The photo is not stored.");
    };
    return load(this.#results, build, { text: "Looking for faces…", signal });
  }

  async #faces(gallery, signal) {
    const { file } = this.slot;
    const result = await this.#identify(gallery, file, { action: "Identify", crops: true, signal });
    if (!result.faces.length) return empty("face", "No face was found", "Try a photo in which the faces are larger.");
    const faces = fromTheLeft(result.faces);
    this.slot.mark(faces.map((face, n) => ({ ...markOf(face, n), onclick: () => cards[n].focus() })));
    // Someone may be typing the next name while this answer replaces the cards.
    const typing = this.#names.find((each) => each.person.input === document.activeElement)?.person;
    if (typing) requestAnimationFrame(() => typing.input.focus({ preventScroll: true }));
    const cards = faces.map((face, n) => {
      const attributes = { placeholder: "Who is this?", "aria-label": `Who is face ${n + 1}?` };
      const kept = (this.#names[n] ??= { person: new PersonField(this.api, gallery.name, attributes), outcome: h("div") });
      const onChange = async () => {
        if (this.#names[n] !== kept) return this.#late.append(h("small", null, `Face ${n + 1} of ${file.name}:`), kept.outcome);
        await keepingFocus(this.#results, () => this.#search({ quietly: true }));
        if (document.activeElement === this.#results) this.#results.querySelectorAll(".found")[n]?.focus();
      };
      return faceCard(this.api, gallery.name, face, { position: n + 1, file, ...kept, filtered: this.#where.length > 0, onChange });
    });
    return [summary(result, gallery), h("ol.stack.tight", null, cards)];
  }
}
