// Connects the parts that this page has to its address.

function currentLabel() {
  return data.labels.includes(address.get("label")) && data.labels.length > 1 ? address.get("label") : "";
}

function setUpReport() {
  const selector = byId("label");
  let shownSection = "";
  address.listeners.push(() => {
    const number = String(Math.max(data.labels.indexOf(currentLabel()), 0));
    if (selector) selector.value = number;
    for (const part of all("[data-panel]")) part.hidden = part.dataset.panel !== number;
  });
  setUpListing(byId("listing"), data.cases, "cases");
  if (data.lesions) setUpListing(byId("lesions"), data.lesions, "lesions");
  address.listeners.push(() => {
    if (address.get("section") !== shownSection) byId(address.get("section") || "top")?.scrollIntoView();
    shownSection = address.get("section");
  });
  selector?.addEventListener("change", () => address.go({ label: data.labels[selector.value] }));
  for (const button of all("[data-select]")) {
    button.onclick = () => {
      address.go({ label: data.labels[button.dataset.select] });
      selector.focus();
    };
  }
  for (const link of all("nav a")) {
    const section = link.hash.slice(1);
    linkTo(link, { section }).addEventListener("click", () => {
      Object.assign(byId(section), { tabIndex: -1 }).focus({ preventScroll: true });
      byId(section).scrollIntoView();
    });
  }
  for (const link of all("a[data-case]")) linkTo(link, viewOf(link.dataset.case, link.dataset.label, { at: link.dataset.at }));
  for (const planes of all(".overlay .planes")) planes.onclick = () => planes.parentElement.querySelector("a").click();
  all("[data-points]").forEach(setUpPoints);
  all("table.overview").forEach(setUpOverview);
  addEventListener("beforeprint", () => all("main details").forEach((details) => (details.open = true)));
}

document.body.classList.add("scripted");
for (const control of all(".needs-script")) control.hidden = false;
if (byId("listing")) setUpReport();
const viewer = data.viewer && new Viewer(byId("viewer"));
addEventListener("popstate", () => address.announce());
address.announce();
