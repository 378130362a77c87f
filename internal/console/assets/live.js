// Pages work without this script. It keeps them up to date by asking the server
// for the same page again, so it never builds markup from text.

const refreshMs = 2000;
const followMs = 1000;
const typingMs = 150;
const timeoutMs = 15000;
const mostRecords = 200;

const byId = (id) => document.getElementById(id);
const button = byId("live");
const following = byId("records")?.hasAttribute("data-follow");
let paused = false;

// load returns a page, or throws what is wrong in the server's words.
async function load(url) {
  let response, text;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(timeoutMs) });
    text = await response.text();
  } catch {
    throw new Error("The broker does not answer");
  }
  if (response.status === 401) location.reload();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!response.ok) throw new Error(page.querySelector("[role=alert] h2")?.textContent ?? `The answer was ${response.status}`);
  return page;
}

// morph changes only what differs, which keeps the focus and the selection.
function morph(node, model) {
  if (node.nodeName !== model.nodeName) return node.replaceWith(model);
  if (node.isEqualNode(model)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = model.nodeValue);
  for (const { name } of [...node.attributes]) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  const children = [...node.childNodes];
  const models = [...model.childNodes];
  models.forEach((child, i) => (children[i] ? morph(children[i], child) : node.append(child)));
  children.slice(models.length).forEach((child) => child.remove());
}

async function refresh() {
  const url = location.href;
  const page = await load(url);
  // The filter may have changed meanwhile.
  if (url === location.href) morph(byId("updating"), page.getElementById("updating"));
}

// follow puts new records on top. If more came than a page holds, they replace the list, which so never has a hole.
async function follow() {
  const card = byId("records");
  const url = new URL(location.href);
  url.searchParams.set("since", card.dataset.end);
  const page = await load(url);
  const fresh = page.getElementById("records");
  const list = card.querySelector("ol");
  if (paused) return;
  if (fresh.dataset.base !== card.dataset.end) {
    list.replaceChildren();
    morph(byId("older"), page.getElementById("older"));
  }
  list.prepend(...fresh.querySelectorAll("li"));
  if (list.children.length > mostRecords) {
    [...list.children].slice(mostRecords).forEach((record) => record.remove());
    const older = new URL(byId("follow").href);
    older.searchParams.delete("follow");
    older.searchParams.set("before", list.lastElementChild.dataset.offset);
    byId("older").href = older;
  }
  // An empty list says why it is empty, and a transaction that opens or ends changes that.
  const [why, whyNow] = [byId("nothing"), page.getElementById("nothing")];
  if (list.children.length > 0) why?.remove();
  else if (why && whyNow) morph(why, whyNow);
  card.dataset.end = fresh.dataset.end;
  morph(byId("summary"), page.getElementById("summary"));
}

function show(trouble) {
  const state = paused ? "paused" : trouble ? "stale" : "live";
  const note = trouble ? `${trouble.message}. What is shown here may be out of date.` : "";
  button.dataset.state = state;
  button.textContent = { paused: "Paused", stale: "Retrying", live: "Live" }[state];
  byId("stale").hidden = !trouble;
  if (byId("stale").textContent !== note) byId("stale").textContent = note;
}

const attempt = (update) => update().then(() => show(), show);

async function keepUp() {
  if (!paused && !document.hidden) await attempt(following ? follow : refresh);
  setTimeout(keepUp, following ? followMs : refreshMs);
}

if (button) {
  button.hidden = false;
  button.addEventListener("click", () => {
    paused = !paused;
    show();
  });
  setTimeout(keepUp, following ? followMs : refreshMs);
}

const filter = document.querySelector(".filter input");
let typing;
filter?.addEventListener("input", () => {
  history.replaceState(null, "", filter.value ? `?${new URLSearchParams({ filter: filter.value })}` : location.pathname);
  clearTimeout(typing);
  typing = setTimeout(attempt, typingMs, refresh);
});

// An offset and a time exclude each other, and an offset means nothing in another partition.
const seek = document.querySelector(".seek")?.elements;
seek?.offset.addEventListener("input", () => (seek.time.value = ""));
seek?.time.addEventListener("input", () => (seek.offset.value = ""));
seek?.partition.addEventListener("input", () => {
  if (seek.offset.value === seek.offset.defaultValue) seek.offset.value = "";
});
