// Keys, and keeping the page current. The server draws everything: this only asks for the page
// again and swaps the regions that differ. Without it, every link and form still works.

import { forgetRecorded, restore } from "./drafts.js";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Swapping.

const PATIENCE_MS = 10_000;
const drawn = new Map(all("[data-region]").map((region) => [region.id, region.outerHTML]));
const wanted = new URL(location);
let address = document.body.dataset.source ?? location.href;
let tag = null;
let moves = 0;

async function load(url, { moving }) {
  const move = moving ? ++moves : moves;
  const response = await fetch(url, { headers: tag && !moving ? { "If-None-Match": tag } : {} });
  const text = await response.text();
  if (move !== moves || (!moving && url !== address) || response.status === 304) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  const isOfThisKind = !one("[data-error]") && !one("[data-error]", page);
  if (!moving && [200, 400, 404].includes(response.status) && !isOfThisKind) return become(page);
  if (!response.ok && (moving || ![400, 404].includes(response.status))) throw response;

  tag = response.headers.get("ETag");
  address = url;
  let stale = false;
  for (const fresh of all("[data-region]", page)) {
    const old = document.getElementById(fresh.id);
    if (drawn.get(fresh.id) === fresh.outerHTML && !one(".gone", old)) continue;
    // What a person is deciding on must not change, or move, under their hands.
    if (moving || !one("[data-decision]", old) || mayLeave(old)) swap(old, fresh, moving);
    else stale = withdraw(old, wordsOf(fresh)) || fresh.id !== "refused" || stale;
  }
  one("#stale").hidden = !stale;
  one("#stale a").href = one("#stale a", page).href;
}

// What the page was about has been purged or has lost its name, or else it has now appeared.
function become(page) {
  if (!one("[data-error]", page)) return location.reload();
  document.title = page.title;
  one("#stale").hidden = true;
  one("#news").replaceChildren();
  if (one("main").innerHTML !== one("main", page).innerHTML) one("main").replaceWith(one("main", page));
}

// A region that cannot be swapped must still lose what has been erased. So each block whose words
// the server no longer sends is emptied, at its old size. Says whether there was one.
function withdraw(within, current) {
  let found = false;
  for (const block of within.children) {
    if (block.matches("[data-decision], .pager")) continue;
    if (one("[data-decision]", block)) {
      found = withdraw(block, current) || found;
    } else if (block.matches(".gone")) {
      found = true;
    } else if (!current.includes(wordsOf(block))) {
      const blank = Object.assign(document.createElement("div"), { className: "gone" });
      const { margin, gridColumn } = getComputedStyle(block);
      Object.assign(blank.style, { margin, gridColumn, height: `${block.getBoundingClientRect().height}px` });
      const card = block.closest(".card, #view") ?? block;
      for (const each of all("[data-decision] button", card)) each.disabled = true;
      if (!one(".gone", card)) blank.textContent = "This has changed.";
      block.replaceWith(blank);
      found = true;
    }
  }
  return found;
}

const wordsOf = (element) => element.textContent.replace(/\s+/g, " ").trim();

// Following a run goes on past a decision that nobody has turned to.
function mayLeave(region) {
  const isTouched = region.matches(":hover, :focus-within") || one("[name=reason]", region).value;
  return one("[data-following=true]") && !isTouched;
}

function swap(old, fresh, moving) {
  drawn.set(fresh.id, fresh.outerHTML);
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  const { top } = old.getBoundingClientRect();
  const anchor = all(".line", old).find((line) => line.getBoundingClientRect().top >= top);
  const anchorTop = anchor?.getBoundingClientRect().top;
  const { scrollTop } = old;
  const wasAtEnd = scrollTop + old.clientHeight >= old.scrollHeight - 30;
  const opened = all("details[open]", old).map((each) => each.id);

  old.replaceWith(fresh);
  restore(fresh);
  for (const each of all("details", fresh)) each.open = opened.includes(each.id);
  const same = anchor && document.getElementById(anchor.id);
  if (same) fresh.scrollTop = same.getBoundingClientRect().top - anchorTop;
  else if (!moving) fresh.scrollTop = scrollTop;
  if (moving || wasAtEnd) reveal(fresh, moving);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function reveal(region, moving, block = "nearest") {
  if (region.dataset.following === "true" || region.dataset.fromEnd === "true") {
    region.scrollTop = region.scrollHeight;
  } else if (moving) {
    one(".line[aria-current]", region)?.scrollIntoView({ block });
  }
}

// A link changes only the parameters that it names, so keys pressed in quick succession add up.
async function go(link) {
  if (link.matches(".line")) link.focus();
  for (const name of [...link.dataset.swap.split(" "), "page", "recorded", "whole"]) {
    const value = new URL(link.href).searchParams.get(name);
    if (value === null) wanted.searchParams.delete(name);
    else wanted.searchParams.set(name, value);
  }
  try {
    await load(wanted.href, { moving: true });
  } catch {
    return location.assign(wanted);
  }
  history.replaceState(null, "", address);
}

// It asks every second, or less often if the store is slow to answer. One that is down can keep a
// request waiting, and meanwhile the page must not pass for current.
async function follow() {
  const started = performance.now();
  if (!document.hidden) {
    const overdue = setTimeout(() => (one("#offline").hidden = false), PATIENCE_MS);
    const failure = await load(address, { moving: false }).then(() => null, (error) => error);
    one("#restarted").hidden = failure?.status !== 403;
    one("#offline").hidden = !failure || failure.status === 403;
    clearTimeout(overdue);
  }
  const took = performance.now() - started;
  setTimeout(follow, Math.min(Math.max(document.body.dataset.live, 5 * took), PATIENCE_MS));
}

// Keys and clicks.

function step(by) {
  const items = all("[data-item]");
  const current = document.activeElement.closest("[data-item]") ?? one("[data-item][aria-current]");
  const next = items[current ? items.indexOf(current) + by : 0];
  if (next?.matches("[data-swap]")) go(next);
  else next?.focus();
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, select, textarea")) {
    if (key === "Escape") (target.closest("[data-item]") ?? one("main")).focus();
    return;
  }
  const by = { j: 1, k: -1, ...(target.matches("[data-item]") && { ArrowDown: 1, ArrowUp: -1 }) };
  const control = all("[data-key]").find((each) => each.dataset.key === key && each.offsetParent);
  if (by[key]) {
    step(by[key]);
  } else if (key === "Enter" && target.matches(".card, .line[aria-current], :has(#view)")) {
    const place = target.matches(".card") ? target : one("#view");
    (one("[name=reason]", place) ?? one("button, a", place) ?? place).focus();
  } else if (control) {
    control.matches("input") ? control.focus() : control.click();
  } else {
    return;
  }
  event.preventDefault();
}

function onClick(event) {
  const control = event.target.closest("a, button");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (control.matches("[data-swap]")) {
    event.preventDefault();
    go(control);
  } else if (control.matches("[data-copy]")) {
    const copied = navigator.clipboard.writeText(control.previousElementSibling.textContent);
    copied.then(() => (control.textContent = "Copied"));
  } else if (control.id === "theme") {
    const { dataset } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
    localStorage.setItem("ledger-theme", dataset.theme);
  }
}

addEventListener("keydown", onKey);
addEventListener("click", onClick);
// An address is for sharing, so a filter that is left empty stays out of it.
one(".filters")?.addEventListener("formdata", ({ formData }) => {
  const given = [...formData];
  for (const [name] of given) formData.delete(name);
  for (const [name, value] of given) if (value) formData.append(name, value);
});
if (one("#recorded")) forgetRecorded();
restore(document);
for (const region of all(".scroll")) reveal(region, true, "center");
if ("live" in document.body.dataset) setTimeout(follow, Number(document.body.dataset.live));
