import { h, name, show } from "../dom.js";
import { confirmDeletion } from "../parts/dialogs.js";
import { heading, load } from "../parts/states.js";
import { count, percent, score } from "../words.js";
import { enrolPanel, isEnrolling } from "./enrol.js";
import { linkTo, sizeOf } from "./galleries.js";
import { peopleList } from "./people.js";

function describe(gallery) {
  if (gallery.threshold == null || !gallery.faces) return sizeOf(gallery);
  const misses = `which turns away ${percent(gallery.expected_miss_rate)} of same-person pairs`;
  return `${sizeOf(gallery)} · threshold ${score(gallery.threshold)}, ${misses}`;
}

async function build(api, title) {
  const path = ["galleries", title];
  let gallery = await api.call("GET", path);
  const figures = h("span", null, describe(gallery));
  const recount = async () => {
    gallery = await api.call("GET", path).catch(() => gallery);
    show(figures, describe(gallery));
  };
  const remove = async () => {
    await recount();
    const text = `Its ${count(gallery.people, "person", "people")} and ${count(gallery.faces, "face")} are deleted with it.`;
    const request = () => api.call("DELETE", path, { action: "Delete a gallery" });
    if (await confirmDeletion(`Delete the gallery ${title}?`, text, request)) location.hash = "#galleries";
  };
  const people = peopleList(api, title, recount);
  return [
    heading(
      name(title),
      figures,
      h("a.button", { href: linkTo("identify", title) }, "Identify in this gallery"),
      api.may("admin") && h("button.risky", { onclick: remove }, "Delete gallery"),
    ),
    api.may("write") && enrolPanel(api, title, () => Promise.all([recount(), people.refresh()])),
    people.element,
  ];
}

/** Returns the function that opens a gallery. One that is still enrolling comes back as it was left. */
export function galleryViews(api) {
  const views = new Map();
  return (title) => {
    for (const [each, view] of views) if (!isEnrolling(view)) views.delete(each);
    if (!views.has(title)) {
      const body = h("div.stack");
      load(body, () => build(api, title));
      views.set(title, h("div.stack.tight", null, h("a.back", { href: "#galleries" }, "← All galleries"), body));
    }
    return views.get(title);
  };
}
