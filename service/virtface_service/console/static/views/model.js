import { lowestMeasuredRate, missRate, thresholdFor } from "../calibration.js";
import { h, show } from "../dom.js";
import { commandLine } from "../parts/curl-log.js";
import { curves } from "../parts/curves.js";
import { caution, empty, heading, load, section } from "../parts/states.js";
import { count, number, oneIn, percent, score, sentence, withCode } from "../words.js";

const RATES = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6];

function accuracy([measure, share]) {
  const figure = `${(100 * share).toFixed(2)}%`;
  if (measure === "lfw") return ["Accuracy", `${figure} on LFW (a recompressed copy)`];
  return [sentence(measure.replaceAll("_", " ")), figure];
}

function facts(model) {
  const figures = Object.entries(model.accuracy).map(accuracy);
  const rows = [
    ...(figures.length ? figures : [["Accuracy", "Not measured"]]),
    ["Terms", model.licence],
    ["Training data", model.training_data],
    ["Embedding", `${model.dimension} numbers`],
    ["Detector", model.detector],
    ["Runs on", [model.device.toUpperCase(), model.runtime && `, with ${model.runtime}`]],
    ["Id", h("code", null, model.id)],
  ];
  return h(
    "section.card.pad.stack",
    null,
    h("div", null, h("h2.pack", null, model.name), h("p.muted", null, model.description)),
    h("dl.facts", null, rows.map(([term, value]) => h("div", null, h("dt", null, term), h("dd", null, value)))),
  );
}

function errorRates(calibration) {
  if (!calibration) {
    const text = "Every request must give its own `threshold` until `virtface calibrate` has measured this model.";
    return section("Error rates", empty("alert", "Not measured", withCode(text)));
  }
  const row = (fmr) => {
    const threshold = thresholdFor(calibration, fmr);
    const beyond = fmr < lowestMeasuredRate(calibration) && [" ", h("span.tag.warn", null, "extrapolated")];
    const cells = [[oneIn(fmr), beyond], score(threshold), calibration.misses ? percent(missRate(calibration, threshold)) : "Not measured"];
    return h("tr", null, cells.map((cell) => h("td", null, cell)));
  };
  const titles = ["Different people matched", "Threshold", "Same person missed"].map((title) => h("th", null, title));
  const pairs = `${number(calibration.same_pairs)} same-person and ${number(calibration.different_pairs)} different-person pairs`;
  return section(
    "Error rates",
    curves(calibration),
    h("table", null, h("thead", null, h("tr", null, titles)), h("tbody", null, RATES.map(row))),
    h("small", null, `From ${pairs} of ${count(calibration.people, "person", "people")}. Source: ${calibration.source}${calibration.margin ? ". Thresholds are raised from there, to hold for strangers who are alike." : ""}`),
  );
}

function improvements(model) {
  const way = (title, text, ...lines) =>
    h(
      "li.way",
      null,
      h("div", null, h("h3", null, title), h("small", null, text)),
      h("div.commands", null, lines.map((line) => commandLine(line))),
    );
  // Only the default and its fallback are sure to be known by their names.
  const pack = model.name === "sface" || model.notice ? model.name : "NAME_OR_FOLDER";
  const ways = [
    model.notice &&
      way("Switch to sface", "More accurate, under Apache-2.0. It needs one download from the model hub. Restart the server afterwards.", "virtface reembed --model sface"),
    way("Measure on your own photos", "Error rates depend on your cameras and your people.", `virtface calibrate photos/ --model ${pack} --out calibrated`, "virtface serve --model calibrated"),
    way("Import a stronger model", "An ArcFace-style ONNX file. One photo of each person gives it thresholds.", "virtface models import model.onnx --out stronger", "virtface calibrate photos/ --model stronger"),
    way("Fine-tune for a poor camera", "Clean photos gain nothing. Serve the result only if training says that it helped.", "virtface train --init sface --data photos/ --set camera.size=28 --out run", "virtface serve --model run/pack"),
    way("Move your galleries", "A gallery keeps the model that enrolled it until you move it.", "virtface reembed --model NAME_OR_FOLDER"),
  ];
  return section("Get a better one", h("ul", null, ways));
}

/** Returns the function that opens the view. */
export function modelView(served) {
  const body = h("div.stack");
  const view = h("div.stack", null, heading("Model", "What turns a face into numbers here, and how often it is wrong."), body);
  const describe = (model) => [
    model.notice && caution(withCode(model.notice)),
    h("div.split", null, facts(model), errorRates(model.calibration)),
    improvements(model),
  ];
  served.addEventListener("change", () => show(body, describe(served.now)));
  return () => {
    show(body);
    load(body, async () => describe(await served.refresh({ action: "Show the model" })));
    return view;
  };
}
