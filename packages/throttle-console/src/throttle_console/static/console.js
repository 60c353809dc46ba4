// Shows times in the reader's zone, and keeps the overview fresh. The pages work without it.
"use strict";

const clock = { hour: "numeric", minute: "2-digit" };
const formats = {
  clock: new Intl.DateTimeFormat(undefined, clock),
  whole: new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", ...clock, timeZoneName: "short" }),
};

function localiseTimes(root) {
  for (const element of root.querySelectorAll("[datetime]")) {
    const format = element.hasAttribute("data-clock") ? formats.clock : formats.whole;
    element.textContent = format.format(new Date(element.getAttribute("datetime")));
  }
}

async function refresh(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(20_000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // An operator whose session has ended gets some other page.
  if (!response.ok || response.redirected) throw new Error(response.statusText);
  const [old, fresh] = [document, page].map((each) => each.getElementById("content"));
  if (!getSelection().isCollapsed && old.contains(getSelection().anchorNode)) return;
  // Whoever uses the keyboard keeps their place, or else keeps the old figures.
  let successor = null;
  if (old.contains(document.activeElement)) {
    const findTwins = (root) => [...root.querySelectorAll("a, button")].filter((each) => each.isEqualNode(document.activeElement));
    successor = findTwins(fresh)[findTwins(old).indexOf(document.activeElement)];
    if (!successor && document.activeElement.matches(":focus-visible")) return;
  }
  localiseTimes(fresh);
  old.replaceWith(fresh);
  successor?.focus({ preventScroll: true });
}

function keepFresh(seconds) {
  const [pause, stale] = ["pause", "stale"].map((id) => document.getElementById(id));
  let isPaused = false;
  pause.hidden = false;
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume updates" : "Pause updates";
  });
  async function tick() {
    if (!isPaused && !document.hidden) {
      stale.hidden = await refresh(location.href).then(() => true, () => false);
    }
    setTimeout(tick, seconds * 1000);
  }
  setTimeout(tick, seconds * 1000);
}

localiseTimes(document);
const live = document.querySelector("[data-refresh]");
if (live) keepFresh(Number(live.dataset.refresh));
