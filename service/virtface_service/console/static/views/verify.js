import { latestOnly } from "../api.js";
import { falseMatchRate, lowestMeasuredRate, missRate } from "../calibration.js";
import { h, show } from "../dom.js";
import { crop } from "../parts/crops.js";
import { curves } from "../parts/curves.js";
import { acceptPastes } from "../parts/files.js";
import { flagList, isRaised } from "../parts/flags.js";
import { icon } from "../parts/icons.js";
import { busy, caution, failure, heading } from "../parts/states.js";
import { strictness } from "../parts/strictness.js";
import { oneIn, percent, score, withCode } from "../words.js";
import { Side } from "./verify-side.js";

const UNCALIBRATED =
  "This model has no measured error rates, so the threshold is your guess. `virtface calibrate` measures them.";

/** How unusual the score would be if the verdict were wrong. */
function evidence(calibration, { match, similarity }) {
  if (!match && !calibration.misses) return "How often one person's photos score this low was not measured.";
  if (!match) return `Among same-person pairs, ${percent(missRate(calibration, similarity))} score this low.`;
  const rate = falseMatchRate(calibration, similarity);
  const bound = rate <= lowestMeasuredRate(calibration) * 1.001 ? "fewer than" : "about";
  return `Among pairs of different people, ${bound} ${oneIn(rate)} score this high.`;
}

/** Why the verdict does not follow from the similarity, if it does not. */
function overruled(calibration, { match, similarity, threshold, flags, face_a, face_b, same_picture }) {
  if (match) return null;
  if (flags.some((flag) => flag.code === "not_live")) return "A face did not pass the liveness check";
  if (calibration && [face_a, face_b].some((face) => face.quality.flags.some((flag) => flag.code === "doubtful_face"))) return "A picture may not show a human face";
  return (same_picture || similarity >= threshold) && "Both faces are the very same picture";
}

function reasons(calibration, result) {
  const { match, similarity, threshold, flags } = result;
  const cause = overruled(calibration, result);
  if (cause) return [`${cause}, so the similarity does not count.`];
  if (similarity == null) return [`The similarity ${match ? "reaches" : "is under"} the threshold.`];
  const digits = match ? 3 : ([3, 4, 5].find((n) => score(similarity, n) !== score(threshold, n)) ?? 6);
  const comparison = ["Similarity ", h("b", null, score(similarity, digits)), ` ${match ? "reaches" : "is under"} the threshold of ${score(threshold, digits)}.`];
  if (result.same_picture) return [comparison, "Both faces are the very same picture, so this proves nothing."];
  // The curves are those of good photos.
  const why = flags.some((flag) => flag.code === "both_poor") ? "both photos are poor" : "this model tells such faces apart badly";
  if (isRaised(flags)) return [comparison, `The threshold was raised, because ${why}.`];
  return [comparison, calibration && result.false_match_rate != null && evidence(calibration, result)];
}

function verdict(calibration, result) {
  const tone = result.match ? "same" : "other";
  const [first, second] = reasons(calibration, result);
  const faces = [crop(result.face_a.crop, "The first face, aligned"), icon(result.match ? "check" : "cross"), crop(result.face_b.crop, "The second face, aligned")];
  return [
    h(`header.${tone}`, null, h("div.pairing", null, faces), h("h2", null, result.match ? "Same person" : "Not a match")),
    h("p", null, first),
    second && h("p.muted", null, second),
  ];
}

const waiting = (title, text) => [h("header", null, h("div.pairing", null, crop(), crop()), h("h2", null, title)), h("p.muted", null, text)];

export class VerifyView {
  #fresh = latestOnly();
  #verdict = h("div.verdict", { role: "status" });
  #notes = h("div.pair-notes");
  #chart = h("div");
  #slider = h("div");
  #result = null;

  constructor(api, served) {
    Object.assign(this, { api, served });
    this.sides = [["a", "First photo"], ["b", "Second photo"]].map(
      ([letter, label], n) =>
        new Side(api, letter, label, {
          onChange: () => this.#startOver(),
          onChoice: () => this.#compare(),
          onMore: ([file]) => this.sides[1 - n].slot.take([file]),
        }),
    );
    const slots = this.sides.map((side) => side.slot);
    const notes = h("div.notes", null, this.sides.map((side) => side.notes), this.#notes);
    const result = h("section.result", { "aria-label": "Result" }, h("div.card", null, this.#verdict), h("div.card.scale", null, this.#chart, this.#slider));
    const body = h("div.verify", null, h("div.split.photos", null, slots.map((slot) => slot.element)), notes, result);
    this.element = h("div.stack", null, heading("Verify", "Do two photos show the same person? Neither photo is stored."), body);
    acceptPastes(this.element, (files) => (slots.find((slot) => slot.isEmpty) ?? slots[1]).take(files));
    const adopt = () => {
      this.strictness = strictness(served.now.calibration, { onInput: () => this.#draw(true), onChange: () => this.#compare(), before: this.strictness });
      show(this.#slider, api.may("read") && this.strictness.element);
      this.#startOver();
    };
    served.addEventListener("change", adopt);
    adopt();
  }

  #clear() {
    this.#result = null;
    this.#draw();
    show(this.#notes);
    for (const side of this.sides) side.clear();
  }

  #startOver() {
    this.#fresh();
    this.#clear();
    const missing = this.sides.filter((side) => !side.slot.file).length;
    const title = missing === 2 ? "Add two photos" : "Add one more photo";
    show(this.#verdict, missing ? waiting(title, "The faces are compared as soon as both are here.") : busy("Comparing…"));
    this.#compare();
  }

  /** Only the server can say how far it raises a threshold, so one that is raised does not follow the `sliding`. */
  #draw(sliding) {
    const [{ calibration }, result] = [this.served.now, this.#result];
    const raised = result && isRaised(result.flags);
    const threshold = (result && (raised || !sliding) ? result : this.strictness.setting()).threshold;
    const unknown = result && (overruled(calibration, result) || (raised && result.similarity == null));
    show(this.#chart, calibration ? curves(calibration, unknown ? {} : { threshold, raised, similarity: result?.similarity }) : caution(withCode(UNCALIBRATED)));
  }

  async #compare() {
    const complete = this.sides.every((side) => side.slot.file);
    this.#verdict.ariaBusy = complete ? "true" : null;
    if (!complete) return;
    const signal = this.#fresh();
    try {
      // If the model has changed, this starts over with its curves.
      await this.served.refresh({ signal });
      if (signal.aborted) return;
      const [a, b] = this.sides;
      const query = { ...this.strictness.setting().query, ...a.query, ...b.query };
      const request = { action: "Verify", files: { image_a: a.slot.file, image_b: b.slot.file }, query, crops: true, signal };
      this.#showResult(await this.api.call("POST", ["verify"], request), signal);
    } catch (error) {
      if (signal.aborted) return;
      this.#showFailure(error);
    }
    this.#verdict.ariaBusy = null;
  }

  #showResult(result, signal) {
    this.#result = result;
    this.#draw();
    show(this.#verdict, verdict(this.served.now.calibration, result));
    show(this.#notes, flagList(result.flags.filter((flag) => flag.code !== "several_faces")));
    for (const side of this.sides) side.showFace(result, signal);
  }

  #showFailure(error) {
    this.#clear();
    // A check that cannot run names the photo that asked for it, but another photo would be no cure.
    const side = this.sides.find((each) => error.field === `image_${each.letter}` && error.code !== "unavailable");
    side?.showProblem(error);
    const elsewhere = side && waiting("Nothing to compare", `Try another ${side.slot.label.toLowerCase()}.`);
    show(this.#verdict, elsewhere ?? failure(error, () => this.#compare()));
  }
}
