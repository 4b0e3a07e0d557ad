// A plot is a picture. One ring moves over it, to the point nearest the pointer or by the arrow keys, and names it.

function setUpPoints(frame) {
  const points = JSON.parse(frame.dataset.points); // x and y in percent, and the name
  const namesLabels = "namesLabels" in frame.dataset;
  const label = data.labels[frame.closest("[data-panel]").dataset.panel];
  const tip = element("span", { className: "tip" });
  const ring = element("a", { className: "point", tabIndex: 0 }, tip);
  const REACH_PX = 14;
  let current = 0;

  function moveTo(number) {
    current = (number + points.length) % points.length;
    const [x, y, name] = points[current];
    const others = points.filter((point) => point[0] === x && point[1] === y).length - 1;
    Object.assign(ring.style, { left: `${x}%`, top: `${y}%` });
    tip.classList.toggle("leftward", x > 55);
    tip.textContent = (namesLabels ? `Label ${labelTitle(name)}` : name) + (others ? ` (${others} more here)` : "");
    if (namesLabels) linkTo(ring, { label: name });
    else if (data.viewer) linkTo(ring, viewOf(name, label));
  }

  frame.onpointermove = frame.onpointerdown = (event) => {
    const { left, top, width, height } = frame.getBoundingClientRect();
    const gaps = points.map(([x, y]) => Math.hypot(left + (x * width) / 100 - event.clientX, top + (y * height) / 100 - event.clientY));
    const nearest = gaps.reduce((best, gap, number) => (gap < gaps[best] ? number : best), current);
    ring.classList.toggle("near", gaps[nearest] < REACH_PX);
    if (gaps[nearest] < REACH_PX) moveTo(nearest);
  };
  frame.onpointerleave = () => ring.classList.remove("near");
  ring.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    moveTo(current + step);
  };
  tip.setAttribute("aria-live", "polite");
  frame.append(ring);
  moveTo(0);
}
