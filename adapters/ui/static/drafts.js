// What a person has typed into a decision stays in this browser until that decision is recorded.
// It outlives the page and the server, and is dropped after a week.

const PREFIX = "ledger-draft ";
const KEPT_MS = 7 * 24 * 60 * 60 * 1000;
const fieldsOf = (form) => [...form.querySelectorAll("textarea")];

// A browser may refuse to store anything. The forms must work without.
function attempt(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

const read = (key) => attempt(() => JSON.parse(localStorage.getItem(key)));

function fit(field) {
  field.style.height = "";
  if (field.value) field.style.height = `${field.scrollHeight + 2}px`;
}

export function restore(within) {
  for (const form of within.querySelectorAll("[data-decision]")) {
    const typed = read(PREFIX + form.dataset.decision)?.typed;
    for (const field of fieldsOf(form)) field.value ||= typed?.[field.name] ?? "";
    fieldsOf(form).forEach(fit);
  }
}

export function forgetRecorded() {
  attempt(() => {
    localStorage.removeItem(PREFIX + sessionStorage.getItem("ledger-sent"));
    sessionStorage.removeItem("ledger-sent");
  });
}

addEventListener("input", ({ target }) => {
  const form = target.closest("[data-decision]");
  if (!form) return;
  fit(target);
  const typed = Object.fromEntries(fieldsOf(form).map((each) => [each.name, each.value]));
  const draft = JSON.stringify({ typed, at: Date.now() });
  attempt(() => localStorage.setItem(PREFIX + form.dataset.decision, draft));
});

addEventListener("submit", ({ target: { dataset } }) => {
  if (dataset.decision) attempt(() => sessionStorage.setItem("ledger-sent", dataset.decision));
});

addEventListener("resize", () => document.querySelectorAll("textarea").forEach(fit));

for (const key of attempt(() => Object.keys(localStorage)) ?? []) {
  if (key.startsWith(PREFIX) && !(Date.now() - read(key)?.at < KEPT_MS)) localStorage.removeItem(key);
}
