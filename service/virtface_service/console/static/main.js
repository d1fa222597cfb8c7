// Starts the console and shows the view that the address names, such as #galleries?gallery=staff.

import { currentAddress } from "./address.js";
import { Api, KEY } from "./api.js";
import { h, show } from "./dom.js";
import { curlLog } from "./parts/curl-log.js";
import { askForKey } from "./parts/dialogs.js";
import { busy, caution, empty } from "./parts/states.js";
import { ServedModel } from "./served-model.js";
import { galleriesView } from "./views/galleries.js";
import { galleryView } from "./views/gallery.js";
import { IdentifyView } from "./views/identify.js";
import { modelView } from "./views/model.js";
import { VerifyView } from "./views/verify.js";
import { sentence, withCode } from "./words.js";

const main = document.querySelector("main");
const forget = document.querySelector("#key");
const api = new Api({ askForKey, onAction: curlLog(document.querySelector("#curl")), onKey: (held) => (forget.hidden = !held) });
const served = new ServedModel(api);

function showNotice() {
  const { name, notice } = served.now;
  const text = `The fallback model ${name} is running. It is less accurate, and for non-commercial research only. `;
  const more = h("a", { href: "#model" }, "Get a better one");
  show(document.querySelector("#notice"), notice && currentAddress().view !== "model" && caution(text, more, " with ", withCode("`virtface reembed --model sface`"), "."));
}

function route(views) {
  const { view, parameters } = currentAddress();
  const name = Object.hasOwn(views, view) ? view : "verify";
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.title = `${sentence(name)} · virtface`;
  showNotice();
  show(main, views[name](parameters));
}

function showStopped(error) {
  const locked = error.code === "unauthorized" || (error.code === "forbidden" && api.key);
  const why = api.key ? "This key may not use it. A key for metrics reads nothing else." : "This server answers only to an API key.";
  if (locked) sessionStorage.removeItem(KEY);
  forget.hidden = !api.key;
  const retry = h("button.primary", { onclick: start }, locked ? "Enter a key" : "Try again");
  const state = locked
    ? empty("key", "The console is locked", why, retry)
    : empty("alert", error.code === "forbidden" ? "The server refuses this page" : "The server is not answering", withCode(error.detail ?? error.message), retry);
  show(main, h("div.card", null, state));
}

async function start() {
  show(main, busy("Connecting…"));
  if (!(await served.refresh().catch(showStopped))) return;
  forget.hidden = !api.key;
  // These two are kept, so that their photos are still there after a look at another view.
  const verify = new VerifyView(api, served);
  const identify = new IdentifyView(api);
  const views = {
    verify: () => verify.element,
    identify: (parameters) => identify.open(parameters),
    galleries: (parameters) => (parameters.get("gallery") ? galleryView(api, parameters) : galleriesView(api)),
    model: modelView(served),
  };
  // A server that is down is reported by whatever the operator does next.
  const lookAgain = () => served.refresh().catch(() => {});
  served.addEventListener("change", showNotice);
  addEventListener("focus", lookAgain);
  addEventListener("hashchange", () => {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    identify.leave();
    route(views);
    main.focus({ preventScroll: true });
    lookAgain();
  });
  route(views);
}

forget.addEventListener("click", () => {
  // The reports of enrolments go with the key.
  sessionStorage.clear();
  location.reload();
});

// A photo that misses its target would otherwise replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

start();
