import { h, show } from "../dom.js";
import { icon } from "./icons.js";
import { imageOf } from "./photo.js";

/** An aligned crop from a data: URL, or a stand-in for one. */
export const crop = (src, alt) => h("div.crop", null, src ? h("img", { src, alt }) : icon("face"));

/** An <img> cannot send the key, so the crop is fetched. Where there is none, the stand-in stays. */
export function storedCrop(api, gallery, person, faceId) {
  const frame = crop();
  if (faceId) {
    api
      .send("GET", ["galleries", gallery, "people", person, "faces", faceId, "image"])
      .then(async (response) => show(frame, imageOf(await response.blob(), "")))
      .catch(() => {});
  }
  return frame;
}

/** By hand, because the content security policy lets no data: URL be fetched. */
export function fileOfCrop(src) {
  const [head, letters] = src.split(",");
  const bytes = Uint8Array.from(atob(letters), (letter) => letter.charCodeAt(0));
  return new File([bytes], `aligned-crop.${head.match(/image\/(\w+)/)[1]}`);
}
