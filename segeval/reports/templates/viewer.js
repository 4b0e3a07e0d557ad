// The viewer: which case, label and voxel it shows, and its controls.

class Viewer {
  constructor(dialog) {
    Object.assign(this, { dialog, cases: new Map(data.viewer.cases), titles: data.viewer.titles, hidden: new Set(), panes: [] });
    this.part = (name) => byId(`view-${name}`);
    this.isAlone = "case" in dialog.dataset; // the page of `segeval view`
    this.part("beside").checked = data.viewer.isSideBySide;
    this.connect();
    address.listeners.push(() => this.follow());
  }

  get pair() {
    return this.titles.length > 2 ? ["first", "second"].map((name) => Number(this.part(name).value)) : [...this.titles.keys()];
  }

  get isFilled() {
    return this.part("fill").checked;
  }

  get showsCursor() {
    return this.part("cursor").checked;
  }

  connect() {
    const { part, dialog } = this;
    all("#view-masks label").forEach((label, mask) => {
      label.querySelector("i").style.borderColor = maskColour(mask);
      label.onchange = ({ target }) => {
        target.checked ? this.hidden.delete(mask) : this.hidden.add(mask);
        this.arrange();
      };
    });
    for (const button of all("[data-step]", dialog)) button.onclick = () => this.step(button.dataset.kind, Number(button.dataset.step));
    for (const button of all("[data-zoom]", dialog)) button.onclick = () => this.zoom(Number(button.dataset.zoom));
    for (const name of ["fit", "whole"]) {
      part(name).onclick = () => {
        this.keepsZoom = true;
        this.frame(name === "fit" ? boxOf(this.regions.flat().filter(Boolean)) : null);
      };
    }
    part("fill").onchange = part("cursor").onchange = () => this.draw();
    part("planes").onchange = part("beside").onchange = () => this.arrange();
    part("label").onchange = () => address.go(viewOf(this.name, part("label").value, { show: part("label").value || "*" }));
    part("pair").onchange = () => {
      this.findSpots();
      this.arrange();
      this.step("error", 1);
    };
    part("preset").onchange = () => this.setWindow(this.presetWindow());
    part("width").oninput = part("level").oninput = () => {
      const typed = [part("width").valueAsNumber, part("level").valueAsNumber];
      if (!(typed[0] > 0) || Number.isNaN(typed[1])) return;
      [this.window, part("preset").value] = [typed, "own"];
      this.draw();
    };
    part("close").hidden = this.isAlone;
    part("close").onclick = () => this.leave();
    dialog.oncancel = (event) => {
      event.preventDefault();
      this.leave();
    };
    dialog.onkeydown = (event) => this.onKey(event);
    new ResizeObserver(() => this.draw()).observe(part("panes"));
    // Browsers limit how often the address may change.
    this.remember = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => {
        address.amend({ at: this.position().map((mm) => Number(mm.toPrecision(7))).join(), slice: "" });
        this.followed = this.wanted();
      }, 250);
    };
  }

  leave() {
    if (!this.isAlone) address.go(viewOf(""));
  }

  onKey(event) {
    if (event.key === "Escape") {
      event.preventDefault();
      return this.leave();
    }
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, [type=number]")) return;
    const pane = this.panes.find(({ root }) => root.contains(event.target)) ?? this.panes[0];
    const direction = event.shiftKey ? -1 : 1;
    const slide = (slices) => () => pane?.scroll(slices);
    const actions = event.target.matches("[type=range]") ? {} : { arrowup: slide(1), arrowdown: slide(-1), pageup: slide(5), pagedown: slide(-5) };
    for (const kind of ["error", "lesion", "case"]) actions[kind[0]] = () => this.step(kind, direction);
    Object.assign(actions, { f: () => this.part("fill").click(), x: () => this.part("cursor").click() });
    Object.assign(actions, { "+": () => this.zoom(1.25), "=": () => this.zoom(1.25), "-": () => this.zoom(0.8) });
    all("#view-masks input").forEach((box, mask) => (actions[mask + 1] = () => box.click()));
    const action = actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  }

  wanted() {
    const { dataset } = this.dialog;
    return JSON.stringify([address.get("case") || dataset.case || "", address.get("show") || dataset.label || "", address.get("at"), address.get("slice")]);
  }

  // Show what the address says.
  async follow() {
    const wanted = this.wanted();
    if (wanted === this.followed) return;
    this.followed = wanted;
    clearTimeout(this.timer);
    const { part, dialog } = this;
    const [name, label, at, slice] = JSON.parse(wanted);
    if (!name) return dialog.close();
    dialog.ariaBusy = "true";
    if (!dialog.open) dialog.showModal();
    const packed = this.cases.get(name);
    if (name !== this.name) {
      const whole = packed?.masks ? await unpackScene(packed) : null;
      if (this.followed !== wanted) return; // the reader has moved on
      Object.assign(this, { name, whole });
    }
    const labels = [...new Set([...(this.whole?.labels.keys() ?? []), ...(label && label !== "*" ? [label] : [])])];
    const hasChoice = data.cases.hasLabels || labels.length > 1;
    this.label = hasChoice && label !== "*" ? label : "";
    const scene = (this.scene = this.whole?.finer.get(labels.length === 1 ? labels[0] : this.label) ?? this.whole);
    part("name").textContent = name;
    const cuts = [scene?.scan?.isCropped && "cropped", scene?.scan?.isReduced && "at a lower resolution"].filter(Boolean);
    part("remark").textContent = !scene ? "" : [
      cuts.length ? `The scan is ${cuts.join(" and ")}.` : packed.remark,
      scene.positioned ? "" : "The file gives no orientation, so no side is marked.",
      scene.finer?.size && !this.label ? "These contours are coarse. Choose a label to see it as it was scored." : "",
    ].join(" ").trim();
    part("absent").textContent = scene ? "" : packed?.remark
      ?? `This page does not hold this case. To see it, run: segeval view RESULT ${/^[\w.-]+$/.test(name) ? name : "CASE"}`;
    dialog.classList.toggle("empty", !scene);
    part("label").replaceChildren(new Option("All labels", ""), ...labels.map((own) => new Option(labelTitle(own), own)));
    part("label").value = this.label;
    part("label").parentElement.hidden = !hasChoice;
    const { rows, place } = this.caseRows();
    part("case").textContent = place < 0 ? "Case" : `Case ${place + 1} of ${rows.length}`;
    part("case").parentElement.hidden = this.isAlone;
    if (scene) this.showScene(at, slice);
    this.arrange();
    dialog.ariaBusy = "false";
  }

  showScene(at, slice) {
    const { scene, part } = this;
    this.shownLabels = [...scene.labels.keys()].filter((label) => !this.label || label === this.label);
    this.regions = this.shownLabels.map((label) => scene.labels.get(label));
    all("#view-masks small").forEach((note, mask) => {
      const own = this.regions.map((regions) => regions[mask]);
      note.textContent = own.length && own.every((region) => !region) ? "no mask" : own.some((region) => region?.length) ? "" : "empty";
    });
    part("window").hidden = !scene.scan;
    if (scene.scan) {
      for (const option of all("[data-ct]")) option.hidden = option.disabled = !scene.scan.isCt;
      // A CT's values mean the same in every case, so its window carries over.
      if (!scene.scan.isCt || !this.wasCt) part("preset").value = "auto";
      this.wasCt = scene.scan.isCt;
      this.setWindow(this.presetWindow());
    }
    this.findSpots();
    const box = boxOf(this.regions.flat().filter(Boolean));
    const position = at.split(",").map(parseFloat);
    const first = ["error", "lesion"].find((kind) => this.spots[kind].length);
    this.cursor = scene.image.low.map((index, axis) => (index + scene.image.high[axis] + 1) >> 1);
    this.keepsZoom = false;
    this.frame(box);
    if (position.length === 3 && position.every(Number.isFinite)) {
      const listed = this.spots.lesion.findIndex((spot) => spot.at === at);
      listed < 0 ? this.moveTo(voxelAt(scene.affine, position), { recentres: true }) : this.goToSpot("lesion", listed);
    } else if (slice && this.sliceAxis() !== null) {
      if (first) this.goToSpot(first, 0);
      this.moveAlong(this.sliceAxis(), Number(slice) || 0);
    } else if (first) this.goToSpot(first, 0);
    clearTimeout(this.timer); // the address already leads here
  }

  sliceAxis() {
    const plane = PLANES[data.viewer.slicePlane];
    return plane ? this.scene.flatAxis ?? this.scene.axes[plane.normal] : null;
  }

  ownRows(listing) {
    return listing.rows.filter((row) => row[0] === this.name && (!listing.hasLabels || !this.label || row[1] === this.label));
  }

  // The cases in the order of the table, as it is sorted and filtered.
  caseRows() {
    const listing = data.cases;
    const byLabel = listing.hasLabels && this.label;
    const lists = [listing.matching ?? [], listing.rows].map((rows) => {
      const firsts = new Map();
      for (const row of rows) if ((!byLabel || row[1] === this.label) && !firsts.has(row[0])) firsts.set(row[0], row);
      return { rows: [...firsts.values()], place: [...firsts.keys()].indexOf(this.name) };
    });
    return lists.find(({ place }) => place >= 0) ?? lists[1];
  }

  // The errors between the compared masks, and the lesions: those of the page's table, if it has their positions.
  findSpots() {
    const { scene, pair, titles } = this;
    const size = (voxels) => (scene.physical ? `${Number((voxels * scene.voxelMl).toPrecision(3))} mL` : `${voxels} pixels`);
    const spotsOf = (region, label, words) => components(region).map((part) => {
      const voxels = voxelCount(part);
      const text = `${size(voxels)}${words}${this.shownLabels.length > 1 ? `, label ${labelTitle(label)}` : ""}`;
      return { voxels, text, voxel: () => centralVoxel(part, scene.spacing) };
    });
    const found = (ofLabel) => this.shownLabels.flatMap((label, n) => ofLabel(label, this.regions[n].map((region) => region ?? [])))
      .sort((a, b) => b.voxels - a.voxels);
    const whole = (regions) => regions.filter(Boolean).reduce(union, []);
    const error = pair.length < 2 ? [] : found((label, regions) => [pair, [...pair].reverse()]
      .flatMap(([a, b]) => spotsOf(difference(regions[a], regions[b]), label, ` only in ${titles[a]}`)));
    const listing = data.lesions;
    const listed = (listing ? this.ownRows(listing) : []).map((row) => ({ row, at: viewOfRow(listing, row).at })).filter(({ at }) => at);
    const lesion = listed.length ? listed.map(({ row, at }) => ({
      at,
      text: row.slice(1, listing.positionColumn).map((cell, n) => cell && `${listing.header[n + 1]}: ${cell}`).filter(Boolean).join(" · "),
      voxel: () => {
        const centre = voxelAt(scene.affine, at.split(",").map(Number));
        return nearestVoxel(whole((listing.hasLabels && scene.labels.get(row[1])) || this.regions.flat()), centre, scene.spacing) ?? centre;
      },
    })) : found((label, regions) => spotsOf(whole(regions), label, ""));
    this.spots = { error, lesion };
    this.showSpot(null, -1);
    this.parts = this.regions.length === 1 ? components(whole(this.regions[0])) : [];
  }

  showSpot(kind, number) {
    this.spot = { kind, number };
    for (const [own, spots] of Object.entries(this.spots)) {
      const word = this.part(own).dataset.noun;
      const noun = word[0].toUpperCase() + word.slice(1);
      this.part(own).textContent = own === kind ? `${noun} ${number + 1} of ${spots.length}` : `${spots.length} ${word}${spots.length === 1 ? "" : "s"}`;
      for (const button of all(`[data-kind=${own}]`)) button.ariaDisabled = String(!spots.length);
    }
    this.part("spot").textContent = this.spots[kind]?.[number].text ?? "";
  }

  // Until the reader has chosen a zoom, the planes frame the lesion that the spot belongs to.
  goToSpot(kind, number) {
    this.showSpot(kind, number);
    const voxel = this.spots[kind][number].voxel();
    const holds = ([plane, row, start, stop]) => plane === voxel[0] && row === voxel[1] && start <= voxel[2] && voxel[2] < stop;
    const host = !this.keepsZoom && this.parts.find((part) => part.some(holds));
    if (host) this.frame(boxOf([host]));
    this.moveTo(voxel, { recentres: true });
  }

  step(kind, step) {
    if (kind === "case") {
      const { rows, place } = this.caseRows();
      const row = !this.isAlone && rows[(Math.max(place, -step) + step + rows.length) % rows.length];
      if (row) address.go({ ...viewOfRow(data.cases, row), show: address.get("show") });
    } else if (this.scene && this.spots[kind].length) {
      const count = this.spots[kind].length;
      this.goToSpot(kind, this.spot.kind === kind ? (this.spot.number + step + count) % count : step > 0 ? 0 : count - 1);
    }
  }

  // Three planes with the acquired one largest, one plane, or each mask in a pane of its own beside the first.
  arrange() {
    const { scene, part } = this;
    const focused = this.panes.findIndex(({ root }) => root.contains(document.activeElement));
    this.panes = [];
    if (scene) {
      const normal = (plane) => scene.axes[PLANES[plane].normal];
      const thickness = (plane) => scene.spacing[normal(plane)] * (plane === (data.viewer.slicePlane ?? "axial") ? 1.5 : 1);
      const possible = Object.keys(PLANES).filter((plane) => scene.flatAxis === null || normal(plane) === scene.flatAxis);
      const main = possible.reduce((best, plane) => (thickness(plane) > thickness(best) ? plane : best));
      const planes = possible.includes(part("planes").value) ? [part("planes").value] : [...new Set([main, ...possible])];
      const others = [...this.titles.keys()].filter((mask) => mask && !this.hidden.has(mask));
      const isBeside = part("beside").checked && others.length > 0;
      this.panes = isBeside
        ? others.map((mask) => new Pane(this, planes[0], () => [0, mask], this.titles[mask]))
        : planes.map((plane) => new Pane(this, plane, () => [...new Set([...this.pair, ...this.titles.keys()])]));
      const compared = isBeside ? [this.titles[0], "the pane's own mask"] : this.pair.map((mask) => this.titles[mask]);
      all("#view-key b").forEach((title, n) => (title.textContent = compared[n] ?? ""));
      part("planes").options[0].text = isBeside ? "As acquired" : "All three";
      part("planes").parentElement.hidden = possible.length < 2;
      part("panes").className = !isBeside && planes.length === 3 ? "three" : "";
      part("panes").style.setProperty("--columns", Math.ceil(Math.sqrt(this.panes.length)));
    }
    part("panes").replaceChildren(...this.panes.map(({ root }) => root));
    if (focused >= 0 || document.activeElement === part("name")) ((this.panes[focused] ?? this.panes[0])?.canvas ?? part("name")).focus();
    this.draw();
  }

  // Some voxels with anatomy around them, or else the whole image.
  frame(box) {
    const { scene } = this;
    if (!scene) return;
    const wholeMm = 1.04 * this.sideMm(scene.box);
    this.fieldMm = box ? Math.min(Math.max(1.4 * this.sideMm(box), 0.35 * wholeMm), wholeMm) : wholeMm;
    const { low, high } = box ?? scene.box;
    this.centre = low.map((index, axis) => {
      // As near to the box's middle as leaves little space beyond the image.
      const [first, last] = [scene.box.low[axis], scene.box.high[axis]];
      const slack = Math.max((last - first) / 2 - (0.42 * this.fieldMm) / scene.spacing[axis], 0);
      return Math.min(Math.max((index + high[axis]) / 2, (first + last) / 2 - slack), (first + last) / 2 + slack);
    });
    this.draw();
  }

  sideMm({ low, high }) {
    const { flatAxis, spacing } = this.scene;
    return Math.max(...low.map((index, axis) => (axis === flatAxis ? 0 : (high[axis] - index + 1) * spacing[axis])));
  }

  // About the cursor.
  zoom(factor) {
    if (!this.scene) return;
    this.keepsZoom = true;
    const { spacing } = this.scene;
    const fieldMm = Math.min(Math.max(this.fieldMm / factor, 4 * Math.min(...spacing)), 4 * this.sideMm(this.scene.box));
    this.centre = this.centre.map((index, axis) => this.cursor[axis] + ((index - this.cursor[axis]) * fieldMm) / this.fieldMm);
    this.fieldMm = fieldMm;
    this.draw();
  }

  moveTo(voxel, { recentres = false } = {}) {
    const { box, spacing } = this.scene;
    this.cursor = voxel.map((index, axis) => Math.min(Math.max(index, box.low[axis]), box.high[axis]));
    const isOut = this.cursor.some((index, axis) => Math.abs(index - this.centre[axis]) * spacing[axis] > 0.45 * this.fieldMm);
    if (recentres && isOut) this.centre = [...this.cursor];
    this.remember();
    this.draw();
  }

  moveAlong(axis, index) {
    this.moveTo(this.cursor.map((own, n) => (n === axis ? index : own)));
  }

  imageVoxel() {
    return transformed(this.scene.toImage, this.cursor).map((index) => Math.round(index) + 0);
  }

  position() {
    return transformed(this.scene.affine, this.cursor);
  }

  presetWindow() {
    const { value } = this.part("preset");
    return value === "auto" ? this.scene.scan.window : value === "own" ? this.window : value.split(",").map(Number);
  }

  setWindow(window) {
    this.window = window;
    ["width", "level"].forEach((name, n) => (this.part(name).value = Number(window[n].toPrecision(4))));
    this.draw();
  }

  dragWindow(across, down) {
    if (!this.scene.scan) return;
    const [width, level] = this.window;
    this.part("preset").value = "own";
    this.setWindow([width * Math.exp(across / 200), level + (down * width) / 300]);
  }

  // Once, after all the changes that one event makes.
  draw() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    queueMicrotask(() => {
      this.isDrawDue = false;
      if (!this.dialog.open) return;
      this.showScores();
      if (!this.scene) return;
      this.showPosition();
      this.part("key").hidden = !this.isFilled || this.titles.length < 2;
      for (const pane of this.panes) pane.draw();
    });
  }

  showPosition() {
    const { scene, cursor } = this;
    const parts = [`Voxel ${this.imageVoxel().reverse().join(", ")}`];
    if (scene.physical) {
      const side = (mm, axis) => (scene.positioned ? `${["LR", "PA", "IS"][axis][Number(mm >= 0)]} ${Math.abs(mm).toFixed(1)}` : mm.toFixed(1));
      parts.unshift(`${this.position().map(side).join(", ")} mm`);
    }
    const grey = scene.scan ? greyAt(scene.scan, ...scene.scan.indices(cursor)) : NaN;
    if (!Number.isNaN(grey)) {
      const value = grey * scene.scan.slope + scene.scan.intercept;
      parts.push(`${scene.scan.isReduced ? "about " : ""}${scene.scan.isCt ? `${Math.round(value)} HU` : `value ${Number(value.toPrecision(4))}`}`);
    }
    this.part("position").textContent = parts.join(" · ");
  }

  showScores() {
    const { header, hasLabels, sliceColumn } = data.cases;
    let rows = this.ownRows(data.cases);
    if (sliceColumn !== null && this.scene) rows = rows.filter((row) => Number(row[sliceColumn]) === this.cursor[this.sliceAxis()]);
    const cells = hasLabels && !this.label ? [["Choose a label to see its scores.", ""]]
      : rows.slice(0, 1).flatMap((row) => row.map((cell, n) => [header[n], cell]).slice(1 + hasLabels).filter(([, cell]) => cell));
    if (cells.some(([, cell]) => cell.endsWith("†"))) cells.push(["† The penalty for a miss.", ""]);
    this.part("scores").replaceChildren(...cells.flatMap(([name, cell]) => [element("dt", { textContent: name }), element("dd", { textContent: cell })]));
  }
}
