// Plugs the editor and the prediction into ComfyUI's frontend.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element } from "./dom.js";
import { Editor } from "./editor.js";
import { graphs, nodeById } from "./graph.js";
import { arrive, Prediction } from "./prediction.js";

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

function addPrediction(node, name) {
  const prediction = new Prediction(node, (text) => (widget.value = text));
  const widget = node.addDOMWidget(name, "KINEMASK_PREDICTION", prediction.root, {
    getValue: () => prediction.saved,
    setValue: (text) => (prediction.saved = String(text ?? "")),
    getMinHeight: () => 120,
  });
  widget.serializeValue = () => prediction.sent();
  panels.set(node, prediction);
  return { widget };
}

function executed({ detail }) {
  const node = nodeById(detail.display_node ?? detail.node);
  const { kinemask_picture: pictures, kinemask_prediction: predictions, kinemask_preview: previews } = detail.output ?? {};
  if (pictures && node?.type === "KineMaskArrows") node.properties.kinemask_picture = JSON.parse(pictures[0]);
  if (predictions) arrive(predictions);
  // It comes as text, which keeps it out of the job's assets. The frontend shows it as any node's picture.
  if (previews) api.dispatchCustomEvent("executed", { ...detail, output: { images: previews.map((each) => JSON.parse(each)) } });
}

function failed({ detail }) {
  if (detail.node_type === "KineMaskEventPrompt") panels.get(nodeById(detail.node_id))?.fail?.(detail.exception_message);
}

/** An editor follows the graph while it is on show. A prediction may arrive inside a closed subgraph too. */
function watch() {
  for (const node of graphs().flatMap((graph) => graph.nodes)) {
    const panel = panels.get(node);
    if (node.graph === app.canvas.graph || panel instanceof Prediction) panel?.watch();
    if (node.properties?.kinemask_note && node.graph === app.canvas.graph) enlarge(node);
  }
}

/** A template opens at three quarters of its size, where the frontend's 10 pixels cannot be read. */
function enlarge(note) {
  const root = document.querySelector(`[data-node-id="${CSS.escape(String(note.id))}"]`) ?? note.widgets[0].element;
  root?.style.setProperty("--comfy-textarea-font-size", "13px");
}

function note({ detail }) {
  app.extensionManager.toast.add({ severity: "warn", summary: "KineMask", detail: detail.text, life: 15000 });
}

app.registerExtension({
  name: "KineMask",
  getCustomWidgets: () => ({ KINEMASK_EDITOR: addEditor, KINEMASK_PREDICTION: addPrediction }),
  setup() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("kinemask.css", import.meta.url) }));
    api.addEventListener("executed", executed);
    api.addEventListener("execution_error", failed);
    api.addEventListener("kinemask.note", note);
    setInterval(watch, WATCH_MILLISECONDS);
  },
});
