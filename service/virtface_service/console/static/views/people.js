// A gallery's people: searched, filtered and paged through. The address holds all three.

import { linkTo, linkToPerson, recordState, recordStep } from "../address.js";
import { latestOnly } from "../api.js";
import { h, name } from "../dom.js";
import { portrait } from "../parts/crops.js";
import { filter } from "../parts/filter.js";
import { icon } from "../parts/icons.js";
import { TYPING_PAUSE } from "../parts/person-field.js";
import { empty, load } from "../parts/states.js";
import { count, labelOf } from "../words.js";

const PAGE_SIZE = 24;

const lists = new Map();
/** How far down each list was, by its link, when a person was opened from it. */
const scrolled = new Map();

/** The link to a gallery's people, as they were last shown. */
export const lastList = (gallery) => lists.get(gallery) ?? linkTo("galleries", { gallery });

export function peopleList(api, gallery, parameters) {
  const fresh = latestOnly();
  const list = h("div.stack", { tabindex: -1 });
  const search = h("input", { type: "search", value: parameters.get("q"), placeholder: "Search by id or name", "aria-label": "Search people" });
  let where = parameters.getAll("where");
  // The cursors that lead to the page on show; the first page needs none.
  let cursors = parameters.getAll("after");

  const remember = (record) => {
    lists.set(gallery, linkTo("galleries", { gallery, q: search.value.trim(), where, after: cursors }));
    if (list.isConnected) record?.(lastList(gallery));
  };

  const card = (person) => {
    const label = h("b", { title: labelOf(person) }, name(labelOf(person)));
    const link = h("a.person", { href: linkToPerson(gallery, person.person), onclick: () => scrolled.set(lastList(gallery), scrollY) }, portrait(api, gallery, person), label, h("small", null, count(person.faces.length, "photo")));
    return h("li", null, link);
  };

  const pager = (next) => {
    const turn = (label, to, enabled) => {
      const onclick = async () => {
        cursors = to;
        remember(recordStep);
        await refresh("List people");
        list.focus({ preventScroll: true });
        list.parentElement.scrollIntoView();
      };
      return h("button", { disabled: !enabled, onclick }, label);
    };
    const previous = turn("Previous", cursors.slice(0, -1), cursors.length);
    const page = h("small", null, `Page ${cursors.length + 1}`);
    return h("nav.pager", { "aria-label": "Pages" }, previous, page, turn("Next", [...cursors, next], next));
  };

  const build = async (action, signal) => {
    const query = { q: search.value.trim() || null, where, limit: PAGE_SIZE, cursor: cursors.at(-1) };
    const page = await api.call("GET", ["galleries", gallery, "people"], { action, query, signal });
    if (page.items.length) {
      return [h("ul.people", null, page.items.map(card)), (cursors.length > 0 || page.next_cursor) && pager(page.next_cursor)];
    }
    // The last person of the last page has just been deleted.
    if (cursors.pop()) {
      remember(recordState);
      return build(action, signal);
    }
    if (where.length) return empty("search", "Nobody matches", `Nobody passes the filter${query.q ? " and the search" : ""}.`);
    if (query.q) return empty("search", "Nobody matches", ["No id or name contains “", name(query.q), "”."]);
    return empty("people", "Nobody is enrolled yet", api.may("write") && "Choose photos or a folder above, or drop them there.");
  };

  function refresh(action) {
    const signal = fresh();
    return load(list, () => build(action, signal), { signal });
  }

  let pause;
  const narrow = (wait) => {
    clearTimeout(pause);
    cursors = [];
    remember(recordState);
    pause = setTimeout(refresh, wait, "List people");
  };
  search.addEventListener("input", () => narrow(TYPING_PAUSE));
  const conditions = filter(where, (now) => {
    where = now;
    narrow(0);
  });
  remember();
  const top = scrolled.get(lastList(gallery));
  scrolled.clear();
  refresh("List people").then(() => top && list.isConnected && scrollTo({ top }));
  const bar = h("div.row.finder", null, h("div.search", null, icon("search"), search), conditions);
  return { element: h("section.stack.roster", { "aria-label": "People" }, bar, list), refresh };
}
