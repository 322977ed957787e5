// Plugs the editor and the prediction into ComfyUI's frontend.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element } from "./dom.js";
import { Editor } from "./editor.js";
import { nodeById } from "./graph.js";
import { Prediction } from "./prediction.js";

const WATCH_MILLISECONDS = 100;
const panels = new WeakMap();

function addEditor(node, name) {
  const editor = new Editor(node, (text) => (widget.value = text));
  const widget = node.addDOMWidget(name, "KINEMASK_EDITOR", editor.root, {
    getValue: () => editor.text,
    setValue: (text) => editor.load(text),
    getMinHeight: () => 280,
    hideOnZoom: false,
  });
  panels.set(node, editor);
  return { widget, minWidth: 420, minHeight: 380 };
}

function addPrediction(node) {
  const prediction = new Prediction(node);
  const options = { serialize: false, getMinHeight: () => 120 };
  node.addDOMWidget("prediction", "KINEMASK_PREDICTION", prediction.root, options).serialize = false;
  panels.set(node, prediction);
}

function executed({ detail }) {
  const node = nodeById(detail.display_node ?? detail.node);
  const { kinemask_picture: pictures, kinemask_event: events } = detail.output ?? {};
  if (pictures && node?.type === "KineMaskArrows") node.properties.kinemask_picture = pictures[0];
  if (events && node?.type === "KineMaskEventPrompt") node.properties.kinemask_event = events[0];
}

function note({ detail }) {
  app.extensionManager.toast.add({ severity: "warn", summary: "KineMask", detail: detail.text, life: 15000 });
}

app.registerExtension({
  name: "KineMask",
  getCustomWidgets: () => ({ KINEMASK_EDITOR: addEditor }),
  nodeCreated(node) {
    if (node.comfyClass === "KineMaskEventPrompt") addPrediction(node);
  },
  setup() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("kinemask.css", import.meta.url) }));
    api.addEventListener("executed", executed);
    api.addEventListener("kinemask.note", note);
    setInterval(() => app.canvas.graph?.nodes.forEach((node) => panels.get(node)?.watch()), WATCH_MILLISECONDS);
  },
});
