"use strict";
// The page's state lives in its address, after the #, so that Back, Forward, reloading and links all work.
// In all scripts, users' text only ever goes into textContent.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const labelNames = new Map(data.labelNames);
const labelTitle = (label) => (labelNames.has(label) ? `${label} ${labelNames.get(label)}` : label);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const address = {
  listeners: [],

  get(key) {
    return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
  },

  // The address with some keys changed. An empty value removes its key.
  with(changes) {
    const state = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
    for (const [key, value] of Object.entries(changes)) value ? state.set(key, value) : state.delete(key);
    return `#${state}`;
  },

  // A step that Back undoes.
  go(changes) {
    if (this.with(changes) !== location.hash) history.pushState(null, "", this.with(changes));
    this.announce();
  },

  // A change too small to be a step.
  amend(changes) {
    history.replaceState(null, "", this.with(changes));
  },

  announce() {
    for (const listener of this.listeners) listener();
  },
};

// What opens the viewer. `place` may have `at` (x,y,z in mm) or `slice`.
const viewOf = (name, label = "", place = {}) => ({ case: name, show: label, at: "", slice: "", ...place });

// Makes a link of `anchor` that keeps the rest of the state as it is when it is followed.
function linkTo(anchor, changes) {
  anchor.href = address.with(changes);
  anchor.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    address.go(changes);
  };
  return anchor;
}
