// The long tables of cases and lesions, and sorting the overview of labels.

const collator = new Intl.Collator(undefined, { numeric: true });
const numberIn = (text) => parseFloat(text.replaceAll(",", ""));
const COMPARISONS = {
  lt: (a, b) => a < b, le: (a, b) => a <= b, eq: (a, b) => a === b,
  ne: (a, b) => a !== b, ge: (a, b) => a >= b, gt: (a, b) => a > b,
};

// An undefined value is neither best nor worst, so it goes last either way.
function compareCells(a, b, isText, sign) {
  if (isText) return !a - !b || sign * collator.compare(a, b);
  const [x, y] = [numberIn(a), numberIn(b)];
  return Number.isNaN(x) - Number.isNaN(y) || sign * (x - y) || 0;
}

function markSorted(heads, column, sign) {
  for (const head of heads) head.removeAttribute("aria-sort");
  heads[column]?.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

// Where a row of a listing opens the viewer.
function viewOfRow(listing, row) {
  const place = {};
  const { positionColumn, sliceColumn } = listing;
  if (positionColumn !== null && row[positionColumn]) place.at = row.slice(positionColumn, positionColumn + 3).join();
  else if (sliceColumn !== null) place.slice = row[sliceColumn];
  return viewOf(row[0], listing.hasLabels ? row[1] : "", place);
}

// Its words, limits and order are in the address, under keys that begin with `key`.
function setUpListing(section, listing, key) {
  const part = (name) => section.querySelector(`.${name}`);
  const table = section.querySelector("table");
  const heads = all("thead th", table);
  const firstRows = Number(table.dataset.firstRows);
  const keys = { words: `${key}-words`, limits: `${key}-limits`, sort: `${key}-sort` };
  let shown = firstRows;
  let drawnState = null;

  const cellText = (row, column) => (listing.hasLabels && column === 1 ? labelTitle(row[1]) : row[column]);

  // Each limit is a column, a comparison and a number. One without a number does nothing.
  const limits = () => address.get(keys.limits).split("~").map((limit) => limit.split("_"))
    .filter(([column, sign]) => Object.hasOwn(COMPARISONS, sign) && column >= listing.textColumns && heads[column]);

  function showLimits() {
    part("limits").replaceChildren(...limits().map((values) => {
      const limit = part("limit-template").content.firstElementChild.cloneNode(true);
      all("select, input", limit).forEach((control, place) => (control.value = values[place] ?? ""));
      limit.querySelector("button").onclick = () => {
        limit.remove();
        readControls();
        part("add-limit").focus();
      };
      return limit;
    }));
  }

  function readControls() {
    const typed = all(".limit", section).map((limit) => all("select, input", limit).map(({ value }) => value).join("_"));
    address.amend({ [keys.words]: part("words").value, [keys.limits]: typed.join("~") });
    shown = firstRows;
    draw();
  }

  function draw() {
    drawnState = state();
    const label = listing.hasLabels ? currentLabel() : "";
    const ofLabel = label ? listing.rows.filter((row) => row[1] === label) : listing.rows;
    const words = address.get(keys.words).toLowerCase().split(/\s+/).filter(Boolean);
    const complete = limits().filter(([, , limit]) => !Number.isNaN(parseFloat(limit)));
    const hasWord = (row, word) => row.some((_, n) => n < listing.textColumns && cellText(row, n).toLowerCase().includes(word));
    const matching = ofLabel.filter((row) => words.every((word) => hasWord(row, word))
      && complete.every(([column, sign, limit]) => row[column] && COMPARISONS[sign](numberIn(row[column]), Number(limit))));
    const order = Number(address.get(keys.sort));
    const [column, sign] = [Math.abs(order) - 1, Math.sign(order)];
    if (heads[column]) matching.sort((a, b) => compareCells(a[column], b[column], column < listing.textColumns, sign));
    markSorted(heads, column, sign);
    listing.matching = matching;
    table.tBodies[0].replaceChildren();
    for (const row of matching.slice(0, shown)) table.tBodies[0].append(line(row));
    part("more").hidden = matching.length <= shown;

    const conditions = [
      ...words.map((word) => `"${word}"`),
      ...complete.map(([column, sign, limit]) => `${listing.header[column]} ${signText(sign)} ${limit}`),
    ];
    const isFormula = !matching.length && words.some((word) => /[<>=≤≥≠]/.test(word));
    part("count").classList.toggle("problem", isFormula || complete.length < limits().length);
    part("count").textContent = isFormula
      ? "Not understood: this box searches for text. To compare numbers, clear it and press Add a limit."
      : `${table.tBodies[0].rows.length} of ${matching.length} rows`
        + (conditions.length ? ` that match ${conditions.join(" and ")}, out of ${ofLabel.length}` : "")
        + (complete.length < limits().length ? ". A limit without a number is not applied." : "");
  }

  const signText = (sign) => part("limit-template").content.querySelector(`[value=${sign}]`).textContent;
  const state = () => JSON.stringify([currentLabel(), ...Object.values(keys).map((name) => address.get(name))]);

  function line(row) {
    const cells = row.map((_, n) => element("td", { textContent: cellText(row, n), className: n < listing.textColumns ? "text" : "" }));
    const made = element("tr", {}, ...cells);
    if (data.viewer) {
      const link = linkTo(element("a", { textContent: row[0] }), viewOfRow(listing, row));
      link.classList.toggle("long-name", row[0].length > 20); // it may break, so that the numbers stay in view
      cells[0].replaceChildren(link);
      made.className = "opens";
      made.onclick = (event) => event.target !== link && getSelection().isCollapsed && link.click();
    }
    return made;
  }

  function show(count) {
    shown = count;
    draw();
  }

  heads.forEach((head, column) => (head.querySelector("button").onclick = () => {
    address.amend({ [keys.sort]: (head.getAttribute("aria-sort") === "ascending" ? -1 : 1) * (column + 1) });
    draw();
  }));
  part("controls").oninput = readControls;
  part("add-limit").onclick = () => {
    address.amend({ [keys.limits]: [...limits(), [listing.textColumns, "lt", ""]].map((limit) => limit.join("_")).join("~") });
    showLimits();
    draw();
    part("limits").lastChild.querySelector("select").focus();
  };
  part("more").onclick = () => {
    show(shown * 8);
    if (part("more").hidden) table.parentElement.focus({ preventScroll: true });
  };
  let onScreen = shown;
  addEventListener("beforeprint", () => {
    if (shown < Infinity) onScreen = shown;
    show(Infinity);
  });
  addEventListener("afterprint", () => show(onScreen));
  address.listeners.push(() => {
    if (state() === drawnState) return; // so that the link that opened the viewer is still there to take the focus back
    part("words").value = address.get(keys.words);
    showLimits();
    draw();
  });
}

function setUpOverview(table) {
  const heads = all("thead th", table);
  heads.forEach((head, column) => {
    const button = element("button", { type: "button" }, ...head.childNodes);
    head.append(button);
    button.onclick = () => {
      const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      const text = (row) => row.cells[column].textContent.trim();
      markSorted(heads, column, sign);
      table.tBodies[0].append(...all("tbody tr", table).sort((a, b) => compareCells(text(a), text(b), !column, sign)));
    };
  });
}
