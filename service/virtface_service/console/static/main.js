// Starts the console and shows the view that the address names, such as #galleries?gallery=staff.

import { Api } from "./api.js";
import { h, show } from "./dom.js";
import { curlLog } from "./parts/curl-log.js";
import { askForKey } from "./parts/dialogs.js";
import { busy, caution, empty } from "./parts/states.js";
import { galleriesView } from "./views/galleries.js";
import { galleryViews } from "./views/gallery.js";
import { IdentifyView } from "./views/identify.js";
import { modelView } from "./views/model.js";
import { VerifyView } from "./views/verify.js";
import { sentence } from "./words.js";

const main = document.querySelector("main");
const forget = document.querySelector("#key");
const api = new Api({ askForKey, onAction: curlLog(document.querySelector("#curl")), onKey: (held) => (forget.hidden = !held) });

function route(model, views) {
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(views, wanted) ? wanted : "verify";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.title = `${sentence(name)} · virtface`;
  const notice = [`The fallback model ${model.name} is running. It is less accurate, and for non-commercial research only. `];
  const more = h("a", { href: "#model" }, "Get a better one");
  show(document.querySelector("#notice"), model.notice && name !== "model" && caution(notice, more));
  show(main, views[name](new URLSearchParams(query).get("gallery")));
}

function showStopped(error) {
  const locked = error.code === "unauthorized";
  const retry = h("button.primary", { onclick: start }, locked ? "Enter a key" : "Try again");
  const state = locked
    ? empty("key", "The console is locked", "This server answers only to an API key.", retry)
    : empty("alert", "The server is not answering", error.message, retry);
  show(main, h("div.card", null, state));
}

async function start() {
  show(main, busy("Connecting…"));
  const model = await api.call("GET", ["model"]).catch(showStopped);
  if (!model) return;
  api.auth = model.auth;
  forget.hidden = !api.key;
  // These two are kept, so that their photos are still there after a look at another view.
  const verify = new VerifyView(api, model);
  const identify = new IdentifyView(api);
  const openGallery = galleryViews(api);
  const views = {
    verify: () => verify.element,
    identify: (gallery) => identify.open(gallery),
    galleries: (gallery) => (gallery ? openGallery(gallery) : galleriesView(api)),
    model: () => modelView(api),
  };
  addEventListener("hashchange", () => {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    route(model, views);
    main.focus({ preventScroll: true });
  });
  route(model, views);
}

forget.addEventListener("click", () => {
  api.forgetKey();
  location.reload();
});

// A photo that misses its target would otherwise replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

start();
