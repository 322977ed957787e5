// Runs a graph as far as its Event Prompt, and waits for the answer.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { nodeById } from "./graph.js";

const TARGET = "kinemask_ask";
const POLL_MILLISECONDS = 250;

async function json(route, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    return await (await api.fetchApi(route, options)).json();
  } catch {
    throw new Error("ComfyUI does not answer: check that it is running.");
  }
}

/** Whether all that this node feeds is Samplers on nano. */
function isUnread(prompt, id) {
  const readers = Object.values(prompt).filter((node) => Object.values(node.inputs).some((link) => Array.isArray(link) && link[0] === id));
  return readers.length > 0 && readers.every(({ inputs }) => prompt[inputs.backbone?.[0]]?.inputs.model === "nano");
}

function refusal({ error, node_errors: nodes }) {
  const [node] = Object.values(nodes ?? {});
  const cause = node ? `${node.class_type}: ${node.errors[0].message}, ${node.errors[0].details}` : error.message;
  return new Error(`Mend the graph first (${cause}).`);
}

async function finished(job) {
  for (;;) {
    const queue = await json("/queue");
    const result = (await json(`/history/${job}`))[job];
    if (result || ![...queue.queue_running, ...queue.queue_pending].some((item) => item[1] === job)) return result;
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

/** The node's `kinemask_prediction` output. It throws a sentence for the user. */
export async function ask(node, prediction) {
  const { output: prompt } = await app.graphToPrompt();
  const id = Object.keys(prompt).find((each) => nodeById(each) === node);
  if (!id) throw new Error("This node is muted or bypassed: turn it on to ask.");
  if (isUnread(prompt, id)) throw new Error("Nano reads no text, so nothing was asked: choose another backbone first.");
  Object.assign(prompt[id].inputs, { text: "", prediction });
  prompt[TARGET] = { class_type: "PreviewAny", inputs: { source: [id, 0] } };
  // The whole graph is sent, so the host keeps its models. It has another client id, so a failure opens no dialog.
  const reply = await json("/prompt", { prompt, partial_execution_targets: [TARGET], front: true, client_id: TARGET });
  if (!reply.prompt_id) throw refusal(reply);
  const result = await finished(reply.prompt_id);
  const answers = result?.outputs[id]?.kinemask_prediction;
  const failure = result?.status.messages.find(([kind]) => kind === "execution_error");
  if (!answers) throw new Error(failure?.[1].exception_message ?? "The request was cancelled: ask again when you like.");
  return answers;
}
