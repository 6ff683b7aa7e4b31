// Times, as in "5 min ago", with the reader's own clock time as their title.

const words = new Intl.RelativeTimeFormat("en", { style: "short" });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {ParentNode} root */
export function showTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const seconds = (moment.getTime() - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const relative = unit && size ? words.format(Math.round(seconds / size), unit) : "just now";
    time.title = moment.toLocaleString();
    time.textContent = "relative" in time.dataset ? relative : time.title;
  }
}

setInterval(() => showTimes(document), 30_000);
