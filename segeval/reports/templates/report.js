"use strict";
// The label selector and the long table. Users' text only ever goes into textContent.

const all = (selector) => [...document.querySelectorAll(selector)];
const selector = document.getElementById("label");
const drawTable = document.getElementById("rows") ? setUpTable() : () => {};

function showPanel() {
  const number = selector ? selector.value : "0";
  for (const part of all("[data-panel]")) part.hidden = part.dataset.panel !== number;
  drawTable();
}

function setUpTable() {
  const table = document.getElementById("rows");
  const [filter, count, more] = ["filter", "count", "more"].map((id) => document.getElementById(id));
  const { rows, labels } = JSON.parse(document.getElementById("data").textContent);
  const heads = all("#rows thead th");
  const textColumns = Number(table.dataset.textColumns);
  const firstRows = Number(table.dataset.firstRows);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const key = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  let shown = firstRows;

  // "dice<0.5" compares the first column of numbers whose name begins so; any other word is searched for.
  function test(word) {
    const [, name, sign, limit] = word.match(/^(.+?)(<=|>=|<|>|=)(-?\d*\.?\d+)$/) || [];
    const column = name ? heads.findIndex((it, n) => n >= textColumns && key(it.textContent).startsWith(key(name))) : -1;
    if (column < 0) return (row) => row.slice(0, textColumns).some((cell) => cell.toLowerCase().includes(word));
    return (row) => sign.includes("<=>"[Math.sign(parseFloat(row[column]) - Number(limit)) + 1]);
  }

  function draw() {
    const label = "hasLabels" in table.dataset && selector ? labels[selector.value] : "";
    const ofLabel = label ? rows.filter((row) => row[1] === label) : rows;
    const words = filter.value.toLowerCase().replace(/\s*([<>]=?|=)\s*(?=[-.\d])/g, "$1").split(/\s+/);
    const tests = words.filter(Boolean).map(test);
    const matching = ofLabel.filter((row) => tests.every((passes) => passes(row)));
    const body = document.createElement("tbody");
    for (const row of matching.slice(0, shown)) {
      const line = body.appendChild(document.createElement("tr"));
      row.forEach((text, column) => {
        Object.assign(line.insertCell(), { textContent: text, className: column < textColumns ? "text" : "" });
      });
    }
    table.tBodies[0].replaceWith(body);
    more.hidden = matching.length <= shown;
    count.textContent = `${body.rows.length} of ${matching.length} rows`
      + (tests.length ? ` that match, out of ${ofLabel.length}` : "");
  }

  function sort(column) {
    const sign = heads[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = column < textColumns ? collator.compare : (a, b) => parseFloat(a) - parseFloat(b);
    // An undefined value is neither best nor worst, so it goes last either way.
    rows.sort((a, b) => !a[column] - !b[column] || sign * compare(a[column], b[column]) || 0);
    draw();
  }

  heads.forEach((head, column) => head.querySelector("button").addEventListener("click", () => sort(column)));
  filter.addEventListener("input", () => {
    shown = firstRows;
    draw();
  });
  more.addEventListener("click", () => {
    shown *= 8;
    draw();
    if (more.hidden) table.parentElement.focus({ preventScroll: true });
  });
  return draw;
}

document.body.classList.add("scripted");
for (const control of all(".needs-script")) control.hidden = false;
selector?.addEventListener("change", showPanel);
for (const button of all("[data-select]")) {
  button.addEventListener("click", () => {
    selector.value = button.dataset.select;
    showPanel();
    selector.focus();
  });
}
window.addEventListener("beforeprint", () => all("details").forEach((details) => (details.open = true)));
showPanel();
