// Figures in words.

export const number = (value) => value.toLocaleString("en-US");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

export function dollars(cost) {
  if (cost == null) return "unknown";
  if (cost === 0) return "$0";
  return cost < 0.0001 ? "< $0.0001" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

/** Settings as they are written on the command line. */
export function flags(values) {
  return Object.entries(values).flatMap(([name, value]) => {
    const each = value?.constructor === Object ? Object.entries(value).map((pair) => pair.join("=")) : [value].flat();
    return each.filter((one) => one != null).map((one) => `--${name.replaceAll("_", "-")} ${one}`);
  });
}
