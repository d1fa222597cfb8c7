// Names the faces in front of the camera. A frame is taken only once the last is answered, so none ever waits.
// It goes in a burst with the best earlier frames of whoever is there, so the answer is that of their visit.

import { h, name, show } from "../dom.js";
import { Boxes } from "../parts/boxes.js";
import { Camera } from "../parts/camera.js";
import { fromTheLeft } from "../parts/face-choice.js";
import { icon } from "../parts/icons.js";
import { busy, empty, failure } from "../parts/states.js";
import { score } from "../words.js";
import { flagsOf, markOf, titleOf, toneOf } from "./identified-face.js";

const LEAST_INTERVAL = 200;
const REST_AFTER_FAILURE = 1000;
const PASSING = ["overloaded", "unavailable", "unreachable", "request_timeout"];
// Once a frame is this old, someone else may stand where its names are. So they are then shown on that frame itself.
const FRESH = 700;
const NAMES_LAST = 2000;
const AWAY = 4000;
const [BEST_KEPT, MOST_KEPT] = [3, 8];

const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

function liveCard(face, n) {
  const similarity = face.match?.similarity != null && h("small", null, `Similarity ${score(face.match.similarity, 2)}`);
  const title = h("h3", null, h("span.position", null, n + 1), name(titleOf(face)));
  return h(`li.card.found.${toneOf(face)}`, null, h("div.row.apart", null, title, similarity), flagsOf(face));
}

export class LiveView {
  #camera = new Camera();
  #boxes = new Boxes();
  #stopping = new AbortController();
  #stage = h("div.stage", null, busy("Starting the camera…"));
  #still = h("img.mirror", { alt: "", hidden: true });
  #timers = [];
  #kept = [];
  results = h("div.stack");

  /** `identify(frames, options)` asks the server. `onHold` gets a frame to look at as a photo. */
  constructor({ identify, onHold, checksAlways }) {
    this.identify = identify;
    const camera = this.#camera;
    const hold = h("button.quiet", { disabled: true, onclick: async () => onHold(await camera.frame()) }, icon("camera"), "Hold this frame");
    const footer = h("footer", { hidden: true }, checksAlways ? h("small", null, "This gallery checks that every face is live.") : camera.livenessField);
    this.element = h("section.card.photo", { "aria-label": "Live camera" }, h("header", null, h("h2", null, "Live camera"), h("span.caption"), hold), this.#stage, footer);
    const start = () => {
      hold.disabled = footer.hidden = false;
      const frame = h("div.frame", null, camera.video, this.#still, this.#boxes.element);
      const fit = () => frame.style.setProperty("--ratio", camera.video.videoWidth / camera.video.videoHeight);
      // A phone that is turned changes its picture's shape.
      camera.video.addEventListener("resize", fit);
      fit();
      show(this.#stage, frame);
      this.#watch();
    };
    camera.ready.then(start, (error) => show(this.#stage, h("div.invite", null, failure(error))));
  }

  stop() {
    this.#stopping.abort();
    this.#camera.stop();
    this.#clear();
  }

  async #watch() {
    const { signal } = this.#stopping;
    this.#clear(busy("Looking for faces…"));
    while (!signal.aborted) {
      const turn = pause(LEAST_INTERVAL);
      try {
        if (!this.#camera.isOn) throw new Error("The camera has stopped. Choose Photo, and then Live camera again.");
        if (!document.hidden) await this.#look(signal);
      } catch (error) {
        if (signal.aborted) return;
        if (!PASSING.includes(error.code)) return this.#clear(failure(error, () => this.#watch()));
        this.#clear(busy(error.code === "overloaded" ? "The server is busy…" : "The server did not answer. Trying again…"));
        await pause(REST_AFTER_FAILURE);
      }
      await turn;
    }
  }

  async #look(signal) {
    const { videoWidth: width, videoHeight: height } = this.#camera.video;
    const taken = performance.now();
    const file = await this.#camera.frame();
    if (taken - this.#kept.at(-1)?.taken > AWAY) this.#kept = [];
    const burst = [...this.#kept, { file, taken }];
    const files = Object.assign(burst.map((frame) => frame.file), { liveness: file.liveness });
    const result = await this.identify(files, { query: { search: "quick" }, retries: 0, signal });
    const people = result.faces.map((face) => ({ best_frames: [0], last_frame: 0, ...face }));
    const staying = people.filter((face) => taken - burst[face.last_frame].taken < AWAY);
    const wanted = new Set(staying.flatMap((face) => [...face.best_frames.slice(0, BEST_KEPT), face.last_frame]));
    this.#kept = burst.filter((_, n) => wanted.has(n)).slice(-MOST_KEPT);
    const inView = people.filter((face) => face.last_frame === burst.length - 1);
    // The video is shown as in a mirror, while the server gets it as it is.
    const faces = fromTheLeft(inView.map((face) => ({ ...face, box: { ...face.box, x: width - face.box.x - face.box.width } })));
    const age = performance.now() - taken;
    this.#clear(faces.length ? h("ol.stack.tight", null, faces.map(liveCard)) : empty("face", "Nobody is in view", "Faces are named as they appear. No frame is stored."));
    this.#boxes.draw(faces.map(markOf), { width, height });
    this.#timers = [setTimeout(() => this.#clear(busy("Waiting for the server…")), NAMES_LAST)];
    if (!faces.length) return;
    this.#still.src = URL.createObjectURL(file);
    if (age < FRESH) this.#timers.push(setTimeout(() => (this.#still.hidden = false), FRESH - age));
    else this.#still.hidden = false;
  }

  #clear(content) {
    this.#timers.forEach(clearTimeout);
    this.#still.hidden = true;
    URL.revokeObjectURL(this.#still.src);
    this.#boxes.draw([]);
    show(this.results, content);
  }
}
