// Reads a pack's curves for drawing. No verdict comes from here: the server decides every match.

function interpolate(x, xs, ys) {
  const after = xs.findIndex((each) => each >= x);
  if (after <= 0) return ys.at(after);
  const share = (x - xs[after - 1]) / (xs[after] - xs[after - 1]);
  return ys[after - 1] + share * (ys[after] - ys[after - 1]);
}

const stretch = (score) => Math.atanh(Math.min(Math.max(score, -1 + 1e-12), 1 - 1e-12));

/** The false-match curve is straight on these axes, between its points and past the last. */
const axes = ({ false_matches: { scores, rates } }) => [scores.map(stretch), rates.map((rate) => -Math.log(rate))];

export function thresholdFor(calibration, fmr) {
  const [stretched, rarity] = axes(calibration);
  const beyond = Math.max(0, -Math.log(fmr) - rarity.at(-1)) / calibration.tail_slope;
  return Math.tanh(interpolate(-Math.log(fmr), rarity, stretched) + beyond);
}

/** Past the last measured score, this stays at the last measured rate. */
export const falseMatchRate = (calibration, score) => Math.exp(-interpolate(stretch(score), ...axes(calibration)));

export const lowestMeasuredRate = (calibration) => calibration.false_matches.rates.at(-1);

export const missRate = ({ misses }, score) => (misses ? interpolate(score, misses.scores, misses.rates) : null);
