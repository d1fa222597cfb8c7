// A gallery's people: searched, and paged through.

import { latestOnly } from "../api.js";
import { h, name } from "../dom.js";
import { storedCrop } from "../parts/crops.js";
import { icon } from "../parts/icons.js";
import { empty, load } from "../parts/states.js";
import { count } from "../words.js";
import { labelOf } from "./identified-face.js";
import { openPerson } from "./person.js";

const PAGE_SIZE = 24;
const TYPING_PAUSE = 200;

export function peopleList(api, gallery, onChange) {
  const fresh = latestOnly();
  const list = h("div.stack", { tabindex: -1 });
  const search = h("input", { type: "search", placeholder: "Search by id or name", "aria-label": "Search people" });
  // The cursors that lead to the page on show; the first page needs none.
  let cursors = [];

  const card = (person) => {
    const onclick = async () => {
      if (!(await openPerson(api, gallery, person))) return;
      await Promise.all([refresh(), onChange()]);
      list.focus({ preventScroll: true });
    };
    const face = storedCrop(api, gallery, person.person, person.faces.find((each) => each.has_crop)?.id);
    const label = h("b", null, name(labelOf(person)));
    return h("li", null, h("button.person", { onclick }, face, label, h("small", null, count(person.faces.length, "face"))));
  };

  const pager = (next) => {
    const turn = (label, to, enabled) => {
      const onclick = async () => {
        cursors = to;
        await refresh("List people");
        list.focus();
      };
      return h("button", { disabled: !enabled, onclick }, label);
    };
    const previous = turn("Previous", cursors.slice(0, -1), cursors.length);
    const page = h("small", null, `Page ${cursors.length + 1}`);
    return h("nav.pager", { "aria-label": "Pages" }, previous, page, turn("Next", [...cursors, next], next));
  };

  const build = async (action, signal) => {
    const query = { q: search.value.trim() || null, limit: PAGE_SIZE, cursor: cursors.at(-1) };
    const page = await api.call("GET", ["galleries", gallery, "people"], { action, query, signal });
    if (page.items.length) {
      return [h("ul.people", null, page.items.map(card)), (cursors.length > 0 || page.next_cursor) && pager(page.next_cursor)];
    }
    // The last person of the last page has just been deleted.
    if (cursors.pop()) return build(action, signal);
    if (query.q) return empty("search", "Nobody matches", ["No id or name contains “", name(query.q), "”."]);
    return empty("people", "Nobody is enrolled yet", api.may("write") && "Choose photos or a folder above, or drop them there.");
  };

  function refresh(action) {
    const signal = fresh();
    return load(list, () => build(action, signal), { signal });
  }

  let pause;
  search.addEventListener("input", () => {
    clearTimeout(pause);
    cursors = [];
    pause = setTimeout(refresh, TYPING_PAUSE, "List people");
  });
  refresh("List people");
  const bar = h("div.row.apart", null, h("h2", null, "People"), h("div.search", null, icon("search"), search));
  return { element: h("section.stack.roster", { "aria-label": "People" }, bar, list), refresh };
}
