// What the server noticed about a face or a decision: a word or two, and then its own sentence.

import { h } from "../dom.js";
import { score } from "../words.js";

const TITLES = {
  small: "Small",
  blurred: "Blurred",
  dark: "Dark",
  bright: "Washed out",
  turned: "Turned away",
  tipped: "Tipped",
  covered: "Covered",
  cut_off: "Cut off",
  doubtful_face: "Maybe no face",
  not_aligned: "Hard to read",
  both_poor: "Threshold raised",
  crowded: "Threshold raised",
  alike: "Threshold raised",
  same_picture: "Same picture",
  several_faces: "Several faces",
  named_twice: "Named twice",
  not_live: "Not live",
};

export const flagTag = ({ code, detail }) => h(code === "not_live" ? "span.tag.bad" : "span.tag.warn", { title: detail }, TITLES[code] ?? "Note");

export const isRaised = (flags) => flags.some((flag) => TITLES[flag.code] === TITLES.both_poor);

const note = (tag, text) => h("li", null, tag, " ", text);

function livenessNote({ live, score: value, detail }, file) {
  const figure = value == null ? "" : ` Its liveness score is ${score(value, 2)}.`;
  if (live && file && !("liveness" in file)) return note(h("span.tag.warn", null, "A file"), "It shows no print or screen, but a file cannot tell who is at a camera.");
  if (live) return note(h("span.tag", null, "Live"), `The face seems to be in front of the camera.${figure}`);
  if (live === null) return note(h("span.tag.bad", null, "Liveness unknown"), detail);
  return note(h("span.tag.bad", null, "Not live"), `The face seems to be on a print or a screen, so it matches nobody.${figure}`);
}

/** `liveness` says all that the flag `not_live` does, and also speaks of a face that passed. `file` is where it came from. */
export function flagList(flags, liveness, file) {
  const shown = flags.filter((flag) => flag.code !== "not_live");
  const notes = [liveness && livenessNote(liveness, file), ...shown.map((flag) => note(flagTag(flag), flag.detail))].filter(Boolean);
  return notes.length > 0 && h("ul.flags", null, notes);
}
