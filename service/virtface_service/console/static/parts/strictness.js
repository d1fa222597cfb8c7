// The slider that moves the threshold: by false-match rate where the pack has measured curves, else by cosine.

import { lowestMeasuredRate, missRate, thresholdFor } from "../calibration.js";
import { h, show } from "../dom.js";
import { oneIn, percent, score } from "../words.js";

const DEFAULT_EXPONENT = 4;

const byRate = (calibration) => ({
  label: "Strictness",
  range: { min: 1, max: 7, step: 1, value: DEFAULT_EXPONENT },
  read(exponent) {
    const fmr = Number(`1e-${exponent}`);
    const threshold = thresholdFor(calibration, fmr);
    const beyond = fmr < lowestMeasuredRate(calibration) ? " The first is an estimate." : "";
    const misses = percent(missRate(calibration, threshold));
    const effect = `${oneIn(fmr)} pairs of strangers match, and ${misses} of same-person pairs are turned away.`;
    return { threshold, text: oneIn(fmr), effect: effect + beyond, query: exponent === DEFAULT_EXPONENT ? {} : { fmr } };
  },
});

const byCosine = {
  label: "Threshold",
  range: { min: 0, max: 1, step: 0.01, value: 0.5 },
  read: (threshold) => ({ threshold, text: score(threshold, 2), effect: "Higher is stricter.", query: { threshold } }),
};

/** `onInput` runs as the slider moves, and `onChange` when it comes to rest. It takes over from the one `before`. */
export function strictness(calibration, { onInput, onChange, before }) {
  const scale = calibration ? byRate(calibration) : byCosine;
  const slider = h("input", { type: "range", "aria-label": scale.label, ...scale.range, onchange: onChange });
  const kept = before?.label === scale.label;
  if (kept) slider.value = before.slider.value;
  const reset = before && !kept && h("small", { role: "status" }, "The model has changed, and its scale is another, so this was reset.");
  const value = h("b");
  const effect = h("p");
  const setting = () => scale.read(slider.valueAsNumber);
  const describe = () => {
    show(value, setting().text);
    show(effect, setting().effect);
    slider.ariaValueText = setting().text;
  };
  slider.addEventListener("input", describe);
  slider.addEventListener("input", onInput);
  describe();
  const title = h("div.row.apart", null, h("span", null, scale.label), value);
  const ends = h("div.ends", null, h("small", null, "Admits more strangers"), h("small", null, "Refuses more real people"));
  return { element: h("div.strictness", null, title, slider, ends, effect, reset), setting, slider, label: scale.label };
}
