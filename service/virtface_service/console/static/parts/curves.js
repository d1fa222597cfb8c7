// Where different people score and where the same person does, with the threshold and one pair's score.

import { falseMatchRate, missRate, thresholdFor } from "../calibration.js";
import { h, svg } from "../dom.js";
import { score } from "../words.js";

const STEP = 0.01;
const SMOOTHING = 0.025;

/** The slope of a cumulative curve, smoothed and scaled to its own peak. */
function hill(cumulative, scores) {
  const shares = scores.map((at) => Math.abs(cumulative(at + STEP / 2) - cumulative(at - STEP / 2)));
  const heights = scores.map((at) =>
    shares.reduce((sum, share, n) => sum + share * Math.exp(-0.5 * ((scores[n] - at) / SMOOTHING) ** 2), 0),
  );
  const peak = Math.max(...heights) || 1;
  return heights.map((height) => height / peak);
}

function area(kind, heights) {
  const points = heights.map((height, n) => `${(100 * n) / (heights.length - 1)},${100 - 97 * height}`).join(" ");
  return svg("g", { class: kind }, svg("polygon", { points: `0,100 ${points} 100,100` }), svg("polyline", { points }));
}

export function curves(calibration, { threshold, raised, similarity } = {}) {
  const fifths = Math.floor(5 * Math.min(thresholdFor(calibration, 0.99), similarity ?? 0, 0));
  const lowest = fifths / 5;
  const scores = Array.from({ length: Math.round((1 - lowest) / STEP) + 1 }, (_, n) => lowest + n * STEP);
  const ticks = Array.from({ length: 6 - fifths }, (_, n) => (fifths + n) / 5);
  const place = (value) => `${(100 * (value - lowest)) / (1 - lowest)}%`;
  const marker = (kind, value, label) => {
    if (value == null) return null;
    const text = h("span", null, label, " ", h("b", null, score(value)));
    // Slides along its own line near the ends, so that it never leaves the plot.
    text.style.setProperty("--along", place(value));
    return h(`div.marker.${kind}`, { style: { left: place(value) } }, text);
  };
  return h(
    raised ? "figure.curves.raised" : "figure.curves",
    null,
    h(
      "div.plot",
      null,
      threshold != null && h("div.accepted", { style: { left: place(threshold) } }),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        area("other", hill((at) => falseMatchRate(calibration, at), scores)),
        calibration.misses && area("same", hill((at) => missRate(calibration, at), scores)),
      ),
      marker("threshold", threshold, raised ? "Raised threshold" : "Threshold"),
      marker("pair", similarity, "This pair"),
    ),
    h("div.ticks", { "aria-hidden": "true" }, ticks.map((at) => h("span", { style: { left: place(at) } }, score(at, 1)))),
    h("figcaption", null, raised ? "The curves do not hold for such a pair." : [h("span.other", null, "Different people"), calibration.misses && h("span.same", null, "The same person")]),
  );
}
