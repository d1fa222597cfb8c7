// Choosing one face of several.

import { h } from "../dom.js";
import { crop } from "./crops.js";

export const fromTheLeft = (faces) => faces.toSorted((a, b) => a.box.x - b.box.x);

export async function facesIn(api, file, signal) {
  const { results } = await api.call("POST", ["embeddings"], { files: { image: file }, crops: true, signal });
  return fromTheLeft(results[0].faces);
}

/** For `face_at`. */
export const pointOf = ({ box }) => [box.x + box.width / 2, box.y + box.height / 2].map(Math.round).join();

/** `onChoice` gets the index of a face. */
export function faceButtons(faces, chosen, onChoice) {
  const choice = (face, n) =>
    h("button.face", { type: "button", "aria-label": `Face ${n + 1}`, "aria-pressed": String(n === chosen), onclick: () => onChoice(n) }, crop(face.crop, ""));
  return h("div.row", null, faces.map(choice));
}
