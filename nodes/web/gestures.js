// Turns mouse, touch, pen and keyboard into edits.

const CLICK_PIXELS = 4;
const NUDGE = 0.005;
const KEY_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function listen(editor, stage) {
  const { frame } = stage;
  let press = null;

  frame.addEventListener("pointerdown", (event) => {
    if (event.button === 1) return; // the middle button pans the canvas
    event.stopPropagation();
    event.preventDefault();
    if (press) return; // a second finger
    const modified = event.button === 2 || event.altKey ? "exclude" : event.shiftKey ? "include" : null;
    const held = editor.tool || modified ? undefined : event.target.grip;
    const point = stage.locate(event);
    const grip = held ?? editor.begin(point, modified);
    if (!grip) return;
    editor.select(grip.index);
    // A handle is rarely gripped by its centre, and must not jump there.
    const offset = held ? editor.pointOf(grip).map((value, axis) => value - point[axis]) : [0, 0];
    press = { event, grip, held, offset, from: structuredClone(editor.arrow), moved: false };
    frame.setPointerCapture(event.pointerId);
    stage.focus(grip.index, grip.kind, grip.at);
  });

  const whilePressed = (type, handle) =>
    frame.addEventListener(type, (event) => {
      if (event.pointerId !== press?.event.pointerId) return;
      event.stopPropagation();
      handle(event);
    });

  whilePressed("pointermove", (event) => {
    press.moved ||= Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > CLICK_PIXELS;
    if (press.moved) editor.move(press.grip, stage.locate(event).map((value, axis) => value + press.offset[axis]), press.from);
  });

  whilePressed("pointerup", () => {
    const { held, moved } = press;
    press = null;
    if (held && !moved) editor.activate(held);
    else editor.commit();
  });

  const abandon = () => {
    press = null;
    editor.revert();
  };
  whilePressed("pointercancel", abandon);
  whilePressed("lostpointercapture", abandon);

  frame.addEventListener("contextmenu", (event) => {
    event.preventDefault();
    event.stopPropagation();
  });

  frame.addEventListener("focusin", ({ target }) => target.grip && editor.select(target.grip.index));

  frame.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") abandon();
    else if (!press && !key(editor, stage, event)) return;
    // Without this, the canvas would also handle the key: Delete would remove the node, and M open the minimap.
    event.stopPropagation();
    event.preventDefault();
  });
}

function key(editor, stage, { key, shiftKey, target: { grip } }) {
  if (key in KEY_STEPS && grip) {
    const size = NUDGE * (shiftKey ? 10 : 1);
    const target = editor.pointOf(grip).map((value, axis) => value + KEY_STEPS[key][axis] * size);
    editor.move(grip, target, structuredClone(editor.arrow));
    editor.commit();
  } else if (key === "Enter" && grip) {
    editor.activate(grip);
  } else if (key === "Enter") {
    const begun = editor.begin([0.5, 0.5], null, false);
    if (!begun) return true;
    editor.commit();
    stage.focus(begun.index, begun.kind === "head" ? "tail" : begun.kind, begun.at);
  } else if (key === "Delete" || key === "Backspace") {
    editor.remove(grip ?? { index: editor.selected });
    stage.focus();
  } else if (key.toLowerCase() === "m") {
    editor.nextMask();
  } else {
    return false;
  }
  return true;
}
