import { h, show } from "../dom.js";

const KEPT = 3;

export function commandLine(line, title) {
  // A box for each word, so that a line never breaks between the dashes of a flag.
  const code = h("code", null, line.split(/( )/).map((word) => (word === " " ? word : h("span", null, word))));
  const onclick = async () => {
    // Over plain HTTP there is no clipboard to write to, so the line is selected instead.
    const copied = await navigator.clipboard?.writeText(line).then(() => true, () => false);
    if (!copied) getSelection().selectAllChildren(code);
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  const button = h("button.quiet", { type: "button", onclick }, "Copy");
  return h("div.command", null, title && h("span", null, title), code, button);
}

/** Returns the function that adds an action to `section`. A repeated action replaces its earlier line. */
export function curlLog(section) {
  let actions = [];
  return (title, line) => {
    actions = [{ title, line }, ...actions.filter((action) => action.title !== title)].slice(0, KEPT);
    section.hidden = false;
    const lines = actions.map((action) => commandLine(action.line, action.title));
    show(section, h("h2.label", null, "Your last actions, as curl"), h("div.commands", null, lines));
  };
}
