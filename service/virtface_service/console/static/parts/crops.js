import { h, name, show, whenSeen } from "../dom.js";
import { labelOf } from "../words.js";
import { icon } from "./icons.js";

export function imageOf(blob, alt) {
  const src = URL.createObjectURL(blob);
  const release = () => URL.revokeObjectURL(src);
  return h("img", { src, alt, onload: release, onerror: release });
}

/** An aligned crop from a data: URL, or a stand-in for one. */
export const crop = (src, alt) => h("div.crop", null, src ? h("img", { src, alt }) : icon("face"));

/** `person` is a whole person, or a candidate or finding, which names one face. An <img> cannot send the key, so it is fetched. */
export function portrait(api, gallery, { person, faces, has_crop, face_id }) {
  const faceId = faces?.find((each) => each.has_crop)?.id ?? (has_crop !== false && face_id);
  const frame = crop();
  const draw = async () => {
    const response = await api.send("GET", ["galleries", gallery, "people", person, "faces", faceId, "image"]);
    show(frame, imageOf(await response.blob(), ""));
  };
  return faceId ? whenSeen(frame, () => draw().catch(() => {})) : frame;
}

/** A portrait and a name. The id is added where it differs, since two people can share a name. */
export function personLine(api, gallery, person, ...details) {
  const parts = [person.name && person.name !== person.person && name(person.person), ...details].filter(Boolean);
  const small = h("small", null, parts.map((part, n) => [n > 0 && " · ", part]));
  return h("span.person-line", null, portrait(api, gallery, person), h("span", null, h("b", null, name(labelOf(person))), small));
}

/** A file that is not enrolled yet. The server draws it, since it reads formats that a browser cannot. */
export function thumbnail(api, file) {
  const frame = h("div.crop", { title: file.path ?? file.name }, icon("photo"));
  const draw = async () => {
    const response = await api.send("POST", ["preview"], { files: { image: file }, query: { size: 192 } });
    show(frame, imageOf(await response.blob(), file.name));
  };
  return whenSeen(frame, () => draw().catch(() => {}));
}
