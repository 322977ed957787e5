// The arrows' JSON and geometry. kinemask/arrows.py is the authority; tests keep the two in step.

export const COLOURS = ["#ff3b30", "#0a84ff", "#ffd60a", "#30d158", "#bf5af2", "#ff9f0a"];
export const FULL_SCALE = 0.25;
export const HARDEST_PUSH = 3;
export const CANDIDATES = 3;
export const LONGEST_DELAY = 20;
export const MOST_ARROWS = 32;
export const MOST_POINTS = 32;
const SHORTEST = 0.005;

export const colour = (index) => COLOURS[index % COLOURS.length];
export const inside = (point) => point.map((value) => Number(Math.min(1, Math.max(0, value)).toFixed(4)));
export const refinements = (arrow) => [...(arrow.include ?? []), ...(arrow.exclude ?? [])];

const isPoint = (point) => Array.isArray(point) && point.length === 2 && point.every(Number.isFinite);

/** The arrows in this text, or null if it is not valid JSON of a version that we read. */
export function parse(text) {
  try {
    const { version, arrows } = JSON.parse(text.trim() || dump([]));
    const whole = arrows.every((arrow) => [arrow.tail, arrow.head, ...refinements(arrow)].every(isPoint));
    return [1, 2].includes(version) && whole && arrows.length <= MOST_ARROWS ? arrows : null;
  } catch {
    return null;
  }
}

export function dump(arrows) {
  const isSet = ([, value]) => value !== 0 && value?.length !== 0;
  const version = arrows.some((arrow) => arrow.delay) ? 2 : 1;
  return JSON.stringify({ version, arrows: arrows.map((arrow) => Object.fromEntries(Object.entries(arrow).filter(isSet))) });
}

/** In widths of the picture. `aspect` is its width over its height. */
const step = ({ tail, head }, aspect) => [head[0] - tail[0], (head[1] - tail[1]) / aspect];

export const speed = (arrow, aspect) => Math.min(HARDEST_PUSH, Math.hypot(...step(arrow, aspect)) / FULL_SCALE);

export function heading(arrow, aspect) {
  const [right, down] = step(arrow, aspect);
  return Math.atan2(down, right);
}

/** Points the arrow at `target`. It stops at the hardest push that a draft follows, and never has no length. */
export function aim(arrow, target, aspect) {
  const [right, down] = step({ tail: arrow.tail, head: inside(target) }, aspect);
  const length = Math.hypot(right, down);
  if (length < SHORTEST) return;
  const scale = Math.min(1, (HARDEST_PUSH * FULL_SCALE) / length);
  arrow.head = inside([arrow.tail[0] + right * scale, arrow.tail[1] + down * scale * aspect]);
}

/** An arrow of middling speed, towards the side with more room. */
export function arrowAt(tail) {
  return { tail, head: inside([tail[0] + (tail[0] > 0.5 ? -0.15 : 0.15), tail[1]]) };
}

/** Moves the whole arrow. An edge shortens it but does not turn it. */
export function carry(arrow, from, target) {
  const tail = inside(target);
  const offset = [0, 1].map((axis) => from.head[axis] - from.tail[axis]);
  const room = offset.map((length, axis) => (length ? (length > 0 ? 1 - tail[axis] : tail[axis]) / Math.abs(length) : 1));
  const scale = Math.min(1, ...room);
  if (scale * Math.hypot(...offset) < SHORTEST) return;
  Object.assign(arrow, { tail, head: inside(tail.map((value, axis) => value + offset[axis] * scale)) });
}

/** All that decides an arrow's mask. Its head does not, so a new speed or direction asks SAM2 nothing. */
export function selectionOf({ tail, include, exclude, candidate }) {
  return dump([{ ...arrowAt(tail), include, exclude, candidate: candidate ?? 0 }]);
}
