// Every page works without this script. It adds live updates and a few conveniences.

const POLL_MS = 1000;
const RECONNECT_MS = 3000;
const TYPING_MS = 200;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE_AND_CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "short" });

/**
 * Makes `old` like `fresh` with as few changes as it can, so that focus, selection and open questions survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const idOf = (/** @type {Node} */ node) => (node instanceof Element && node.getAttribute("id")) || "";
  const wanted = new Set([...fresh.children].map(idOf));
  for (const child of [...old.children]) {
    if (idOf(child) && !wanted.has(idOf(child))) child.remove();
  }
  const byId = new Map([...old.children].map((child) => [idOf(child), child]));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = idOf(child) ? byId.get(idOf(child)) : next?.nodeName === child.nodeName && !idOf(next) && next;
    if (!twin) {
      old.insertBefore(child, next);
      continue;
    }
    // Moving a node would take its focus away, so whatever stands before it goes instead.
    while (next && next !== twin) next = removed(next);
    if (next) next = next.nextSibling;
    else old.append(twin);
    morph(twin, child);
  }
  while (next) next = removed(next);
}

/**
 * Removes `node` and returns the one after it.
 * @param {ChildNode} node
 */
function removed(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}

/** @param {ParentNode} root */
function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[data-clock]")) {
    const at = new Date(time.getAttribute("datetime") ?? "");
    time.textContent = (at.toDateString() === new Date().toDateString() ? CLOCK : DATE_AND_CLOCK).format(at);
  }
}

/** @param {boolean} isOffline */
function showOffline(isOffline) {
  document.getElementById("offline")?.toggleAttribute("hidden", !isOffline);
}

let isFetching = false;
let isOutdated = false;

/** Fetches this page again and updates its live regions. Calls during a fetch make one more. */
async function refresh() {
  isOutdated = true;
  if (isFetching) return;
  isFetching = true;
  while (isOutdated) {
    isOutdated = false;
    const isCurrent = await update().catch(() => false);
    showOffline(!isCurrent);
  }
  isFetching = false;
}

async function update() {
  const reply = await fetch(location.href);
  if (reply.redirected) location.reload();
  if (!reply.ok) return false;
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  showLocalTimes(page);
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
  return true;
}

/** Browsers allow few connections to one host, so only a tab that is in view holds one. */
function followChanges() {
  /** @type {EventSource | undefined} */
  let source;
  const reconnect = () => {
    source?.close();
    if (document.hidden) return;
    source = new EventSource("live");
    source.onmessage = refresh;
    source.onerror = () => {
      source?.close();
      setTimeout(() => refresh().then(reconnect), RECONNECT_MS);
    };
  };
  reconnect();
  document.addEventListener("visibilitychange", reconnect);
  addEventListener("pagehide", () => source?.close());
  addEventListener("pageshow", (event) => event.persisted && reconnect());
  setInterval(() => !document.hidden && document.querySelector("[data-poll]") && refresh(), POLL_MS);
}

/** @param {HTMLFormElement} form */
function filterAsTyped(form) {
  let timer = 0;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const url = new URL(form.action);
      for (const [name, value] of new FormData(form)) {
        if (value) url.searchParams.set(name, String(value));
      }
      history.replaceState(null, "", url);
      refresh();
    }, TYPING_MS);
  });
}

/**
 * Hides what the present choices make pointless: a typed login beside a stored one, and other clusters' pools.
 * @param {HTMLFormElement} form
 */
function hideWhatDoesNotApply(form) {
  const values = new FormData(form);
  for (const part of form.querySelectorAll("[data-unless]")) {
    part.toggleAttribute("hidden", Boolean(values.get(part.getAttribute("data-unless") ?? "")));
  }
  for (const option of form.querySelectorAll("option")) {
    if (!option.dataset.cluster) continue;
    option.hidden = option.disabled = option.dataset.cluster !== values.get("cluster");
    const list = option.closest("select");
    if (!option.hidden || !option.selected || !list) continue;
    // Several clusters may have a pool of that name.
    const namesake = [...list.options].findIndex(
      (other) => other.value === option.value && other.dataset.cluster === values.get("cluster"),
    );
    list.selectedIndex = Math.max(namesake, 0);
  }
}

/** @param {Event} event */
function followEdit({ target }) {
  if (!(target instanceof HTMLElement)) return;
  const sentence = document.querySelector("[data-chosen-disk]");
  if (target.dataset.disk && sentence) sentence.textContent = target.dataset.disk;
  if (target.closest("[data-request]")) {
    for (const button of document.querySelectorAll("[data-result] button")) button.setAttribute("disabled", "");
    document.querySelector("[data-stale]")?.removeAttribute("hidden");
  }
}

/** @param {SubmitEvent} event */
function showBusy({ submitter }) {
  if (!submitter?.dataset.busy) return;
  const label = submitter.textContent;
  submitter.textContent = submitter.dataset.busy;
  addEventListener("pageshow", () => submitter.replaceChildren(label ?? ""), { once: true });
}

showLocalTimes(document);
document.addEventListener("input", followEdit);
document.addEventListener("submit", showBusy);
for (const form of document.forms) {
  if (form.matches("[data-filters]")) filterAsTyped(form);
  hideWhatDoesNotApply(form);
  form.addEventListener("change", () => hideWhatDoesNotApply(form));
}
if (document.querySelector("[data-refreshable] [data-live]")) followChanges();
