// Numbers and times, as a person reads them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const short = (value) =>
  SHORT.format(value < 10 ? Number(value.toFixed(1)) : Math.round(value));

/** @param {number} perSecond */
export const rate = (perSecond) => `${short(perSecond)}/s`;

/** @param {number} value */
export const records = (value) => `${count(value)} record${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days > 0) return `${days} d ${hours % 24} h`;
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  if (minutes > 0) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return seconds >= 1 ? `${short(seconds)} s` : `${Number((seconds * 1000).toPrecision(2))} ms`;
}

/**
 * Local time, with the date unless it is today's.
 * @param {string | number} time
 */
export function clock(time, withMillis = false) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("en-GB", {
    ...(isToday ? {} : { day: "numeric", month: "short" }),
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    fractionalSecondDigits: withMillis ? 3 : undefined,
  });
}

/**
 * An error's text, without the margin that its later lines get for the log.
 * @param {string} message
 */
export const unmargined = (message) => message.replaceAll("\n  | ", "\n");

/** @param {string} digest */
export const shortDigest = (digest) => digest.replace("sha256:", "").slice(0, 12);
