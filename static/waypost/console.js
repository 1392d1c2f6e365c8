// Conveniences only: every page and form works without this file.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Live refresh. The page is fetched again, and each element with an id and `data-live` is replaced by its new self,
// unless a person is using it.

const REFRESH_MILLISECONDS = 3000;
const CSRF_TOKEN = /name="csrfmiddlewaretoken" value="\w+"/g; // Differs in every response.
const refresher = document.getElementById("refresher");
const lastSeen = new Map();
// A region marked "along" is no reason to refresh, and is refreshed with the others.
const isLive = () => document.querySelector('[data-live]:not([data-live="along"])') !== null;

function isChanged(control) {
  if (control.type === "checkbox" || control.type === "radio") return control.checked !== control.defaultChecked;
  if (control.tagName !== "SELECT") return control.value !== control.defaultValue;
  return control.selectedIndex !== Math.max([...control.options].findIndex((option) => option.defaultSelected), 0);
}

function isInUse(region) {
  const focused = document.activeElement;
  const selection = getSelection();
  return (
    (region.contains(focused) && focused.matches(":focus-visible, select")) ||
    (!selection.isCollapsed && selection.containsNode(region, true)) ||
    region.querySelector(":active, details[open] form") !== null ||
    all("input, select, textarea", region).some(isChanged)
  );
}

function replace(region, fresh) {
  const name = (details, place) => details.id || place;
  const open = new Map(all("details", region).map((details, place) => [name(details, place), details.open]));
  const scrolled = all(".scroll", region).map((box) => [box.scrollLeft, box.scrollTop]);
  all("details", fresh).forEach((details, place) => (details.open = open.get(name(details, place)) ?? details.open));
  region.replaceWith(fresh);
  all(".scroll", fresh).forEach((box, place) => box.scrollTo(...(scrolled[place] ?? [0, 0])));
  htmx.process(fresh);
  showSelection();
}

function showState(state, words) {
  const label = document.getElementById("live-state");
  if (!label) return;
  label.hidden = !isLive();
  label.dataset.state = state;
  label.textContent = words;
}

function applyRefresh({ detail }) {
  if (detail.xhr.getResponseHeader("HX-Redirect")) return;
  if (!detail.successful) return showState("lost", "Not updating");
  const page = new DOMParser().parseFromString(detail.xhr.responseText, "text/html");
  let held = false;
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id);
    const html = fresh?.outerHTML.replace(CSRF_TOKEN, "");
    if (isInUse(region)) held = true;
    else if (fresh && html !== lastSeen.get(region.id)) {
      lastSeen.set(region.id, html);
      replace(region, fresh);
    }
  }
  showState(held ? "held" : "live", held ? "Paused while you work" : "Live");
}

function refresh() {
  if (!document.hidden && isLive()) htmx.trigger(refresher, "refresh");
}

if (refresher) {
  refresher.addEventListener("htmx:afterRequest", applyRefresh);
  document.addEventListener("visibilitychange", refresh);
  setInterval(refresh, REFRESH_MILLISECONDS);
  showState("live", "Live");
}

// Selection. In a form, `data-select-all` ticks every `data-select` box, `data-selected-count` shows how many are
// ticked, and `data-needs-selection` is disabled while none is.
// After Back a browser would restore ticks by position, onto whatever rows are there by then. So such a form has
// autocomplete="off", and the ticked ids are kept with the page's entry in the history.

const boxesOf = (form) => [...form.elements].filter((control) => control.matches("[data-select]"));

function showSelection() {
  for (const form of document.forms) {
    const boxes = boxesOf(form);
    const ticked = boxes.filter((box) => box.checked).length;
    for (const label of all("[data-selected-count]", form)) label.textContent = `${ticked || "None"} selected`;
    for (const control of form.elements) {
      if (control.matches("[data-needs-selection]")) control.disabled = !ticked;
      if (control.matches("[data-select-all]")) {
        control.hidden = !boxes.length;
        control.checked = ticked > 0 && ticked === boxes.length;
        control.indeterminate = ticked > 0 && ticked < boxes.length;
      }
    }
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-select-all]")) for (const box of boxesOf(target.form)) box.checked = target.checked;
  if (target.matches("[data-select], [data-select-all]")) {
    history.replaceState({ ticked: all("[data-select]:checked").map((box) => box.value) }, "");
  }
  showSelection();
});
// A run that was paused since must be ticked again, by somebody who has read why.
for (const box of history.state?.ticked ? all("[data-select]:not([data-paused])") : []) {
  box.checked = history.state.ticked.includes(box.value);
}
showSelection();

// Keys. `data-key` on a link follows it. On anything else it only moves the focus there, so that no single
// keystroke decides anything. j and k move between the `data-row` links of a list, and x ticks the current row.

function moveInList(by) {
  const rows = all("[data-row]");
  const current = rows.findIndex((link) => link.closest("tr, li").contains(document.activeElement));
  rows[current < 0 ? 0 : current + by]?.focus();
}

function useKey(key) {
  const target = all("[data-key]").find((element) => element.dataset.key === key);
  if (target?.matches("a")) target.click();
  else if (target) {
    const fold = target.closest("details");
    if (fold) fold.open = true;
    target.focus();
  } else if (key === "j" || key === "k") moveInList(key === "j" ? 1 : -1);
  else if (key === "x") document.activeElement.closest("tr")?.querySelector("[data-select]")?.click();
  else return false;
  return true;
}

function send(form) {
  form?.requestSubmit([...form.elements].find((control) => form.contains(control) && control.matches("button:enabled")));
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, select, input:not([type=checkbox], [type=radio])");
  if (event.key === "Escape") event.target.blur();
  else if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && typing) {
    event.preventDefault();
    send(event.target.form);
  } else if (!(typing || event.ctrlKey || event.metaKey || event.altKey) && useKey(event.key)) event.preventDefault();
});
