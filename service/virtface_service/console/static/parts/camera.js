import { h, show } from "../dom.js";
import { openDialog } from "./dialogs.js";
import { failure } from "./states.js";

const REASONS = {
  NotAllowedError: "The browser was told not to use the camera here. Allow it in the site's settings.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera is in use by another program.",
};

async function startCamera() {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the camera only over HTTPS or on localhost.");
  try {
    return await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user", width: { ideal: 1280 } } });
  } catch (error) {
    throw new Error(REASONS[error.name] ?? `The camera did not start: ${error.message}`);
  }
}

async function frameOf(video) {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 })], "camera.jpg");
}

/** Resolves to a photo, or to undefined. However it ends, the camera is switched off. */
export async function takePhoto() {
  const starting = startCamera();
  const photo = await openDialog(
    "Take a photo",
    (close) => {
      const shutter = h("button.primary", { disabled: true, onclick: () => close(frameOf(video)) }, "Take photo");
      const onplaying = () => {
        shutter.disabled = false;
        shutter.focus();
      };
      const video = h("video.mirror", { autoplay: true, playsinline: true, onplaying });
      const content = h("div.stack", null, video, h("div.row.end", null, shutter));
      starting.then((stream) => (video.srcObject = stream)).catch((error) => show(content, failure(error)));
      return content;
    },
    { wide: true },
  );
  starting.then((stream) => stream.getTracks().forEach((track) => track.stop())).catch(() => {});
  return photo;
}
