// What seems wrong in a gallery, side by side: one person under two ids, a photo under the wrong person, a poor photo.

import { linkToPerson } from "../address.js";
import { latestOnly } from "../api.js";
import { h, keepingFocus, name } from "../dom.js";
import { portrait } from "../parts/crops.js";
import { confirmFaceDeletion } from "../parts/dialogs.js";
import { flagList } from "../parts/flags.js";
import { attempt, empty, load } from "../parts/states.js";
import { count, labelOf, number, oneIn, score } from "../words.js";
import { askToMerge } from "./merge.js";

const LISTED = 24;
// After the cards have moved, a click may have been meant for the one that was there.
const SETTLING = 600;
const KINDS = { duplicates: "Likely duplicates", mislabelled: "Likely wrong photos", poor: "Poor photos" };

function rates({ people, false_match_rate: measured, expected_false_match_rate: expected, false_matches, pairs, threshold }) {
  const promised = expected ? `, where the model expects ${oneIn(expected)}` : "";
  const seen = false_matches ? `${oneIn(measured)} pairs of different people match` : `none of ${count(pairs, "pair")} of different people match`;
  return measured == null ? `${count(people, "person", "people")} checked.` : `Among these ${number(people)} people, ${seen} at the threshold ${score(threshold)}${promised}.`;
}

class Review {
  element = h("div.stack.review", { tabindex: -1 });
  #fresh = latestOnly();
  #dismissed = false;
  #cards = new Map();
  #settling;

  constructor(api, gallery, recount) {
    Object.assign(this, { api, gallery, recount });
    this.#run();
  }

  /** Only the server knows what a change leaves true, so it is asked after each. The cards work on meanwhile. */
  #run() {
    const [signal, dismissed] = [this.#fresh(), this.#dismissed];
    const query = { limit: LISTED, dismissed: dismissed || null };
    const build = async () => this.#content(await this.api.call("GET", ["galleries", this.gallery, "review"], { action: "Review", query, signal }), dismissed);
    return keepingFocus(this.element, () => load(this.element, build, { text: "Comparing everyone with everyone else…", signal }));
  }

  #content(review, dismissed) {
    const builders = { duplicates: this.#duplicate, mislabelled: this.#mislabelled, poor: this.#poor };
    const before = this.#cards;
    this.#cards = new Map();
    const group = ([kind, title]) => {
      const cards = review[kind].map((finding) => {
        const key = JSON.stringify([finding, dismissed]);
        return this.#cards.set(key, before.get(key) ?? this.#card(finding, dismissed, builders[kind].call(this, finding))).get(key);
      });
      const counter = h("small", null, number(cards.length), review.totals[kind] > cards.length && ` of ${number(review.totals[kind])}, worst first`);
      return cards.length > 0 && h("section.stack.tight", { "aria-label": title }, h("div.row", null, h("h2", null, title), counter), h("ul.findings", null, cards));
    };
    const groups = Object.entries(KINDS).map(group);
    const none = dismissed ? empty("check", "Nothing is dismissed", "") : empty("check", "Nothing to review", "No likely duplicates, wrong photos or poor photos were found.");
    const turn = () => {
      this.#dismissed = !dismissed;
      this.#run();
    };
    const toggle = (dismissed || review.dismissed > 0) && h("button", { "aria-pressed": String(dismissed), onclick: turn }, `Dismissed: ${number(review.dismissed)}`);
    if (before.size) this.#settle();
    const head = h("div.row.apart", null, h("p.muted", null, rates(review)), h("div.row", null, toggle, h("button", { onclick: () => this.#run() }, "Review again")));
    return [head, groups, !this.#cards.size && h("div.card", null, none)];
  }

  #settle() {
    clearTimeout(this.#settling);
    this.element.classList.add("settling");
    this.#settling = setTimeout(() => this.element.classList.remove("settling"), SETTLING);
  }

  #figure(face, caption) {
    const link = h("a", { href: linkToPerson(this.gallery, face.person) }, name(labelOf(face)));
    const id = face.name && face.name !== face.person && h("small", null, name(face.person));
    return h("figure", null, portrait(this.api, this.gallery, face), h("figcaption", null, caption && h("small", null, caption), link, id));
  }

  /** An action resolves to nothing if it was cancelled. */
  #duplicate({ a, b, similarity }) {
    const merge = () => askToMerge(this.api, this.gallery, [a.person, b.person]);
    const text = h("small", null, `Their nearest photos have a similarity of ${score(similarity, 2)}.`);
    return { figures: [this.#figure(a), this.#figure(b)], text, actions: { Merge: merge }, dismissal: "They are two people" };
  }

  #mislabelled({ face, own, own_similarity, resembles, similarity }) {
    const figures = [
      this.#figure(face, "Filed under"),
      own && this.#figure(own, `Own photo, ${score(own_similarity, 2)}`),
      resembles && this.#figure(resembles, `Looks like, ${score(similarity, 2)}`),
    ];
    const text = h("small", null, resembles ? "The first photo looks more like someone else." : "The first photo matches none of this person's others.");
    const actions = { "Remove the first photo": this.#removal(face), ...(own && { "Remove the second photo": this.#removal(own) }) };
    return { figures, text, actions, dismissal: h("span", null, "The first photo does show ", name(labelOf(face))) };
  }

  #poor({ face, flags }) {
    return { figures: this.#figure(face), text: flagList(flags), actions: { "Remove the photo": this.#removal(face) }, dismissal: "Keep it" };
  }

  #removal(face) {
    return () => confirmFaceDeletion(this.api, this.gallery, face);
  }

  #card({ id }, dismissed, { figures, text, actions, dismissal }) {
    const problem = h("div");
    const post = (verb, action) => () => this.api.send("POST", ["galleries", this.gallery, "review", verb], { action, json: { id } });
    const act = async (change) => {
      if (card.ariaBusy) return;
      card.ariaBusy = "true";
      await attempt(problem, async () => {
        if (!(await change())) return;
        (card.nextElementSibling ?? this.element).focus({ preventScroll: true });
        card.remove();
        this.#settle();
        this.recount();
        this.#run();
      });
      card.ariaBusy = null;
    };
    const choices = dismissed ? [["Restore", post("restore", "Restore a finding")]] : [...Object.entries(actions), [dismissal, post("dismiss", "Dismiss a finding")]];
    const buttons = choices.map(([label, change]) => h("button.small", { onclick: () => act(change) }, label));
    const card = h("li.card.finding", { tabindex: -1 }, h("div.figures", null, figures), text, problem, this.api.may("write") && h("div.row", null, buttons));
    return card;
  }
}

export function reviewTab(api, gallery, { recount }) {
  if (gallery.threshold != null) return new Review(api, gallery.name, recount).element;
  return h("div.card", null, empty("alert", "This gallery cannot be reviewed", "Its model has no measured error rates, so nothing says how alike is too alike."));
}
