// One photo of a pair: which of its faces is meant, and what was noticed about that face.

import { h, show } from "../dom.js";
import { faceButtons, facesIn, pointOf } from "../parts/face-choice.js";
import { flagList } from "../parts/flags.js";
import { PhotoSlot } from "../parts/photo.js";
import { failure } from "../parts/states.js";

const RULES = { largest: "The largest", center: "The one in the middle" };

export class Side {
  /** All of the photo's faces, once it is known to have several. */
  #faces = null;
  /** An index among those, or one of the rules. */
  #chosen = null;

  constructor(api, letter, label, { onChange, onChoice, onMore }) {
    Object.assign(this, { api, letter, onChoice });
    const forget = () => {
      this.#faces = this.#chosen = null;
      onChange();
    };
    this.slot = new PhotoSlot(api, label, { onChange: forget, onMore });
    this.notes = h("section.stack.tight", { "aria-label": `Notes on the ${label.toLowerCase()}` });
  }

  get query() {
    const face = this.#faces?.[this.#chosen];
    return { [`liveness_${this.letter}`]: this.slot.file.liveness, [`face${face ? "_at" : ""}_${this.letter}`]: face ? pointOf(face) : this.#chosen };
  }

  clear() {
    this.slot.mark([]);
    show(this.notes);
  }

  showProblem(error) {
    this.#say(failure(error));
  }

  async showFace(result, signal) {
    const used = result[`face_${this.letter}`];
    const draw = () => {
      const faces = this.#faces ?? [];
      const gaps = faces.map(({ box }) => Math.hypot(box.x - used.box.x, box.y - used.box.y));
      const index = gaps.indexOf(Math.min(...gaps));
      const others = faces.map(({ box }, n) => n !== index && { box, kind: "spare", onclick: () => this.#choose(n) });
      this.slot.mark([...others.filter(Boolean), { ...used, kind: result.match ? "same" : "other" }]);
      const seen = faces.length || used.faces_seen;
      const buttons = faces.length ? faceButtons(faces, index, (n) => this.#choose(n)) : this.#ruleButtons();
      const choice = seen > 1 && [h("small", null, `This photo has ${seen} faces. Choose the one to compare:`), buttons];
      this.#say(choice, flagList(used.quality.flags, used.liveness, this.slot.file));
    };
    draw();
    if (this.#faces || used.faces_seen < 2 || !this.api.may("read")) return;
    // If they cannot be listed, the rules stay on offer.
    const faces = await facesIn(this.api, this.slot.file, signal).catch(() => null);
    if (signal.aborted) return;
    this.#faces = faces;
    draw();
  }

  /** All that a `match` key can choose by, since it may not list a photo's faces. */
  #ruleButtons() {
    const button = ([rule, label]) => h("button", { "aria-pressed": String(rule === this.#chosen), onclick: () => this.#choose(rule) }, label);
    return h("div.row", null, Object.entries(RULES).map(button));
  }

  #choose(choice) {
    this.#chosen = choice;
    this.onChoice();
  }

  #say(...content) {
    const focused = this.notes.contains(document.activeElement);
    show(this.notes, content.some(Boolean) && [h("h2.label", null, this.slot.label), content]);
    if (focused) this.notes.querySelector("[aria-pressed=true]")?.focus();
  }
}
