// Views are live, so what is under the pointer can change between aiming and clicking.
// A button marked `data-acts` takes a click only once it has stood still long enough to be seen.

const STILL_MS = 800;
const CONTROLS = "a, button, summary";
let stands = new Map(); // For each such button, its place on the page and since when.
let page = { height: 0, top: 0 };
let clicked = { control: null, at: -Infinity };
let moved = -Infinity;

function measure() {
  const [now, height] = [performance.now(), document.documentElement.scrollHeight];
  const pulled = height < page.height && scrollY !== page.top; // A page that shrinks can scroll itself.
  const before = pulled || document.hidden ? new Map() : stands;
  [stands, page] = [new Map(), { height, top: scrollY }];
  for (const button of document.querySelectorAll("[data-acts]")) {
    const { x, y } = button.getBoundingClientRect();
    const place = [Math.round(x + scrollX), Math.round(y + scrollY), getComputedStyle(button).visibility].join();
    const since = before.get(button)?.place === place ? before.get(button).since : now;
    stands.set(button, { place, since });
    const disabled = String(now - since < STILL_MS);
    if (button.ariaDisabled !== disabled) button.ariaDisabled = disabled;
  }
}

function screen(event) {
  if (!event.detail) return; // A key acts on the control that the person has put the focus on.
  measure();
  const { timeStamp: at, x, y } = event;
  const control = event.target.closest(CONTROLS);
  // Clicks in quick succession on one spot were all aimed at what was there for the first.
  const again = at - clicked.at < STILL_MS && Math.hypot(x - clicked.x, y - clicked.y) < 12;
  const aimed = again ? clicked.aimed : at;
  const unseen = stands.has(control) && aimed - stands.get(control).since < STILL_MS;
  const doubled = event.detail > 1 && control && (stands.has(control) || control !== clicked.control);
  clicked = { control, at, aimed, x, y };
  if (!unseen && !doubled) return;
  event.preventDefault();
  event.stopPropagation();
}

export const ACTS = { "data-acts": true, "aria-disabled": "true" };
export const isAimedAt = (element) => element.matches(":hover") && performance.now() - moved < 2 * STILL_MS;

addEventListener("click", screen, { capture: true });
addEventListener("pointermove", () => (moved = performance.now()), { passive: true });
setInterval(measure, 100);
