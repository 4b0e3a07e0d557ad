// One plane of the viewer. It is cut along the grid's own axes, so that no mask is interpolated.

// Which of right, anterior and superior fall from left to right and from top to bottom, and the letters at the sides.
const PLANES = {
  axial: { falling: [0, 1], normal: 2, sides: "RLAP" },
  coronal: { falling: [0, 2], normal: 1, sides: "RLSI" },
  sagittal: { falling: [1, 2], normal: 0, sides: "APSI" },
};
const FIELD_OF_VIEW = "#20242a"; // where there is no scan
const WHEEL_STEP = 40; // a mouse's notch gives more, and a touchpad many smaller ones

class Pane {
  // `view` is what all panes share. `masks` are the numbers of those that this one shows; it compares the first two.
  constructor(view, plane, masks, caption = "") {
    const { scene } = view;
    const { falling, normal, sides } = PLANES[plane];
    Object.assign(this, { view, masks, axis: scene.axes[normal], wheel: 0 });
    this.axes = falling.map((side) => scene.axes[side]);
    this.signs = falling.map((side) => -scene.signs[side]);
    this.upward = scene.positioned ? scene.signs[normal] : 1;
    this.root = byId("pane-template").content.firstElementChild.cloneNode(true);
    this.root.dataset.plane = plane;
    this.part = (selector) => this.root.querySelector(selector);
    this.canvas = this.part("canvas");
    const name = scene.positioned ? plane[0].toUpperCase() + plane.slice(1) : `Plane ${Object.keys(PLANES).indexOf(plane) + 1}`;
    this.part("b").textContent = caption || name;
    this.canvas.ariaLabel = `${caption} ${name}`.trim();
    all(".side", this.root).forEach((side, n) => (side.textContent = scene.positioned ? sides[n] : ""));
    const [min, max] = [scene.box.low[this.axis], scene.box.high[this.axis]];
    this.slider = Object.assign(this.part("input"), { min, max, hidden: min === max, ariaLabel: `${this.canvas.ariaLabel} slice` });
    this.slider.oninput = () => view.moveAlong(this.axis, this.slider.valueAsNumber);
    this.canvas.onwheel = (event) => this.onWheel(event);
    this.canvas.onpointerdown = (event) => this.onPress(event);
    this.canvas.oncontextmenu = (event) => event.preventDefault();
  }

  scroll(slices) {
    this.view.moveAlong(this.axis, this.view.cursor[this.axis] + slices * this.upward);
  }

  onWheel(event) {
    event.preventDefault();
    const amount = event.deltaY * (event.deltaMode ? WHEEL_STEP : 1);
    if (event.ctrlKey || event.metaKey) return this.view.zoom(Math.exp(-Math.sign(amount) * Math.min(Math.abs(amount) / 100, 0.2)));
    this.wheel += amount;
    if (Math.abs(this.wheel) < WHEEL_STEP) return;
    this.scroll(-Math.sign(this.wheel));
    this.wheel = 0;
  }

  // A click moves the cursor. A drag pans or, with the right button or Shift, sets the window.
  onPress(press) {
    const { view, canvas } = this;
    let [last, isDrag] = [press, false];
    canvas.setPointerCapture(press.pointerId);
    canvas.onpointermove = (event) => {
      isDrag ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 4;
      if (!isDrag) return;
      const moved = [event.clientX - last.clientX, event.clientY - last.clientY];
      last = event;
      if (press.button === 2 || press.shiftKey) view.dragWindow(...moved);
      else this.axes.forEach((axis, n) => (view.centre[axis] -= moved[n] / this.stepsPx[n]));
      view.draw();
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
      if (isDrag || press.button || event.type !== "pointerup") return;
      const voxel = [...view.cursor];
      [event.offsetX, event.offsetY].forEach((px, n) => (voxel[this.axes[n]] = Math.round(this.toIndex(n, px))));
      view.moveTo(voxel);
    };
  }

  // Along the screen's axis n: 0 is across, and 1 is down.
  toPx(n, index) {
    return this.size[n] / 2 + (index - this.view.centre[this.axes[n]]) * this.stepsPx[n];
  }

  toIndex(n, px) {
    return this.view.centre[this.axes[n]] + (px - this.size[n] / 2) / this.stepsPx[n];
  }

  draw() {
    const { view, canvas, axis } = this;
    const { scene, cursor } = view;
    this.slider.value = cursor[axis];
    const steps = scene.toImage.map((row) => Math.abs(row[axis]));
    const imageAxis = steps.indexOf(Math.max(...steps));
    const [slice, last] = [view.imageVoxel()[imageAxis], scene.imageShape[imageAxis] - 1];
    const isInside = slice >= 0 && slice <= last;
    this.part("output").textContent = axis === scene.flatAxis ? "" : `Slice ${slice} (${isInside ? "" : "outside "}0–${last})`;
    this.size = [canvas.clientWidth, canvas.clientHeight];
    if (!this.size[0] || !this.size[1]) return;
    [canvas.width, canvas.height] = this.size.map((px) => Math.round(px * devicePixelRatio));
    const pxPerMm = Math.min(...this.size) / view.fieldMm;
    this.stepsPx = this.axes.map((own, n) => this.signs[n] * scene.spacing[own] * pxPerMm);
    const context = canvas.getContext("2d");
    context.scale(canvas.width / this.size[0], canvas.height / this.size[1]);
    context.fillRect(0, 0, ...this.size);
    context.fillStyle = FIELD_OF_VIEW;
    if (isInside && !scene.scan) context.fillRect(...this.rectangle(scene.image.low, scene.image.high.map((index) => index + 1)));
    if (scene.scan) context.drawImage(this.scanPicture(), 0, 0, ...this.size);
    if (view.showsCursor) this.drawCursor(context);
    for (const regions of view.regions) this.drawMasks(context, regions);
    const decade = 10 ** Math.floor(Math.log10(view.fieldMm / 4));
    const barMm = [5, 2, 1].map((step) => step * decade).find((mm) => mm <= view.fieldMm / 4);
    this.part(".bar").style.width = `${barMm * pxPerMm}px`;
    this.part(".bar").textContent = `${Number(barMm.toPrecision(1))} ${scene.physical ? "mm" : "pixels"}`;
  }

  // Of the voxels from `low` up to, but not including, `high`: left, top, width and height.
  rectangle(low, high) {
    const [across, down] = this.axes.map((axis, n) => [this.toPx(n, low[axis] - 0.5), this.toPx(n, high[axis] - 0.5)]);
    return [Math.min(...across), Math.min(...down), Math.abs(across[1] - across[0]), Math.abs(down[1] - down[0])];
  }

  scanPicture() {
    const { scene: { scan }, cursor, centre, fieldMm, window: [width, level] } = this.view;
    const key = JSON.stringify([cursor[this.axis], this.axes.map((axis) => centre[axis]), fieldMm, width, level, this.size]);
    if (key === this.pictureKey) return this.picture;
    const [columns, rows] = this.size;
    const inScan = (x, y) => {
      const place = [...cursor];
      [x, y].forEach((px, n) => (place[this.axes[n]] = this.toIndex(n, px + 0.5)));
      return scan.indices(place);
    };
    const [gain, offset] = [(255 * scan.slope) / width, (255 * (scan.intercept - level + width / 2)) / width];
    const image = new ImageData(columns, rows);
    const pixels = image.data;
    const [di, dj, dk] = inScan(1, 0).map((index, axis) => index - inScan(0, 0)[axis]);
    for (let y = 0, n = 0; y < rows; y++) {
      const [i, j, k] = inScan(0, y);
      for (let x = 0; x < columns; x++, n += 4) {
        const grey = greyAt(scan, i + x * di, j + x * dj, k + x * dk);
        if (Number.isNaN(grey)) continue;
        pixels[n] = pixels[n + 1] = pixels[n + 2] = grey * gain + offset;
        pixels[n + 3] = 255;
      }
    }
    this.pictureKey = key;
    this.picture = element("canvas", { width: columns, height: rows });
    this.picture.getContext("2d").putImageData(image, 0, 0);
    return this.picture;
  }

  // With a gap in the middle, so that it hides nothing of what it points at.
  drawCursor(context) {
    const [x, y] = this.axes.map((axis, n) => Math.floor(this.toPx(n, this.view.cursor[axis])));
    const [gap, far] = [16, 1e5];
    context.fillStyle = "#9fd3ff55";
    for (const line of [[x, y - gap, 1, -far], [x, y + gap, 1, far], [x - gap, y, -far, 1], [x + gap, y, far, 1]]) context.fillRect(...line);
  }

  drawMasks(context, regions) {
    const { view } = this;
    const masks = this.masks().filter((mask) => regions[mask] && !view.hidden.has(mask));
    const slices = masks.map((mask) => sliceOf(regions[mask], this.axis, view.cursor[this.axis]));
    if (view.isFilled) {
      const [a, b] = slices;
      const { agreed, missed, extra } = data.viewer.colours;
      const isPair = masks.length > 1 && masks.slice(0, 2).join() === this.masks().slice(0, 2).join();
      const fills = isPair
        ? [[difference(a, difference(a, b)), agreed], [difference(a, b), missed], [difference(b, a), extra]]
        : slices.map((slice, n) => [slice, maskColour(masks[n])]);
      context.globalAlpha = view.scene.scan ? 0.45 : 1;
      for (const [runs, colour] of fills) {
        context.beginPath();
        for (const [plane, row, start, stop] of runs) context.rect(...this.rectangle([plane, row, start], [plane + 1, row + 1, stop]));
        context.fillStyle = colour;
        context.fill();
      }
      context.globalAlpha = 1;
      if (isPair && !view.scene.scan) slices.fill([], 0, 2); // on solid colours, an outline would read as an error
    }
    slices.forEach((slice, n) => {
      // The first is wider, so that it still shows where another lies on top of it.
      Object.assign(context, { strokeStyle: maskColour(masks[n]), lineWidth: n || masks.length < 2 ? 1.4 : 2.6, lineCap: "square" });
      context.stroke(this.outline(slice));
    });
  }

  // The voxels' own edges: at each side, those of the voxels that have no neighbour there.
  outline(slice) {
    const path = new Path2D();
    this.axes.forEach((axis, n) => {
      for (const step of [-1, 1]) {
        const shifted = slice.map((run) => run.map((value, part) => (Math.min(part, 2) === axis ? value - step : value)));
        for (const [plane, row, start, stop] of difference(slice, shifted)) {
          const [x, y, width, height] = this.rectangle([plane, row, start], [plane + 1, row + 1, stop]);
          const isFar = step * this.signs[n] > 0;
          path.moveTo(...(isFar ? [x + width, y + height] : [x, y]));
          path.lineTo(...(isFar === !n ? [x + width, y] : [x, y + height]));
        }
      }
    });
    return path;
  }
}

// The first two have the colours of what only they hold. All are from Okabe and Ito's palette, or white.
function maskColour(mask) {
  const colours = [data.viewer.colours.missed, data.viewer.colours.extra, "#56b4e9", "#009e73", "#cc79a7", "#ffffff", "#e69f00"];
  return colours[mask && 1 + ((mask - 1) % (colours.length - 1))];
}
